#include <cstdint>

#include "kernels/cuda/grouped_matmul.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

// They share the clearing of an empty group's output.
constexpr int kBlocksPerGroup = 8;

__device__ __forceinline__ void describe_operand(const GroupTable::Operand& operand, int group,
                                                 const View& view) {
  operand.addresses[group] = view.data;
  operand.strides[group] = view.stride;
}

__global__ void __launch_bounds__(kBlock)
    group_table_kernel(const GroupedMatmul args, const GroupTable table) {
  const auto group = static_cast<int>(blockIdx.x / kBlocksPerGroup);
  const auto part = static_cast<int>(blockIdx.x % kBlocksPerGroup);
  const Matmul product = args.group(group);
  const View& out = product.out;
  const bool is_empty = product.a.rows == 0;
  if (part == 0 && thread_in_block() == 0) {
    table.shapes[group] = {
        is_empty ? 0 : static_cast<int32_t>(out.rows), static_cast<int32_t>(out.cols),
        static_cast<int32_t>(product.transpose_a ? product.a.rows : product.a.cols)};
    describe_operand(table.operands[0], group, product.a);
    describe_operand(table.operands[1], group, product.b);
    describe_operand(table.operands[2], group, out);
  }
  if (!is_empty || product.write == Write::accumulate) return;
  // An empty group has an output only if it is a weight's gradient, which is fp32.
  for (int64_t row = part; row < out.rows; row += kBlocksPerGroup) {
    for (int col = thread_in_block() * kPack<float>; col < out.cols; col += kBlock * kPack<float>) {
      store_pack(row_of<float>(out, row), col, out.cols, Pack<float>{});
    }
  }
}

}  // namespace

void fill_group_table(const LaunchContext& context, const GroupedMatmul& args,
                      const GroupTable& table) {
  launch_blocks(context, group_table_kernel, int64_t{args.groups} * kBlocksPerGroup, kBlock, args,
                table);
}

}  // namespace lockstep::cuda
