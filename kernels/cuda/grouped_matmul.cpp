#include "kernels/cuda/grouped_matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cuda/staging.h"

namespace lockstep::cuda {
namespace {

// Addresses have no say, so that they change no bit.
bool groups_suit_tensor_cores(const GroupedMatmul& args) {
  constexpr int64_t kElements = kOperandAlignment / size_of(DType::bf16);
  const Matmul& product = args.product;
  const auto has_whole_rows = [](const View& view) {
    return view.cols % kElements == 0 && view.stride % kElements == 0;
  };
  return product.a.dtype != DType::fp32 && args.step % kElements == 0 &&
         std::ranges::all_of(std::array{product.a, product.b, product.out}, has_whole_rows);
}

// From an operand's first element to its last in the last group, as one row.
View whole_extent(const GroupedMatmul& args, const View& operand, bool has_a_matrix_a_group) {
  const int64_t size = (has_a_matrix_a_group ? (args.groups - 1) * args.step : 0) +
                       (operand.rows - 1) * operand.stride + operand.cols;
  return {operand.data, operand.dtype, 1, size, size};
}

// CUTLASS is compiled only for the three products of training in bf16.
bool suits_cutlass(int capability, const Matmul& product) {
  return has_cutlass() && capability == kCutlassCapability && product.a.dtype == DType::bf16 &&
         (product.out.dtype == DType::fp32) == product.transpose_a;
}

// CUTLASS's workspace, then a table's seven arrays. No entry is larger than a shape.
int64_t table_array_bytes(int groups) {
  return round_up(groups * int64_t{sizeof(GroupShape)}, kOperandAlignment);
}
int64_t cutlass_bytes(int groups) { return kCutlassWorkspaceBytes + 7 * table_array_bytes(groups); }

void multiply_with_cutlass(const LaunchContext& context, const GroupedMatmul& args, char* memory) {
  char* next = memory + kCutlassWorkspaceBytes;
  const auto place = [&]<typename T>(T*& array) {
    array = reinterpret_cast<T*>(std::exchange(next, next + table_array_bytes(args.groups)));
  };
  GroupTable table{args.groups};
  place(table.shapes);
  for (GroupTable::Operand& operand : table.operands) {
    place(operand.addresses);
    place(operand.strides);
  }
  fill_group_table(context, args, table);
  cutlass_grouped_matmul(context.stream, args.product, table, memory);
}

// Operands that start off the alignment pass through scratch memory.
void multiply_on_tensor_cores(const LaunchContext& context, bool uses_cutlass, GroupedMatmul args) {
  Matmul& product = args.product;
  const std::array operands{&product.a, &product.b, &product.out};
  const std::array extents{whole_extent(args, product.a, false),
                           whole_extent(args, product.b, !product.transpose_a),
                           whole_extent(args, product.out, product.transpose_a)};
  ScratchParts parts;
  parts.add(uses_cutlass ? cutlass_bytes(args.groups) : 0);
  std::array<int64_t, operands.size()> offsets{};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!starts_aligned(extents[i])) offsets[i] = parts.add(extents[i].bytes());
  }
  auto* scratch = static_cast<char*>(context.scratch(parts.bytes()));
  std::array staged = extents;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!starts_aligned(extents[i])) staged[i].data = operands[i]->data = scratch + offsets[i];
    copy_rows(context, extents[i], staged[i]);
  }
  if (uses_cutlass) {
    multiply_with_cutlass(context, args, scratch);
  } else {
    mma_grouped_matmul(context, args);
  }
  copy_rows(context, staged.back(), extents.back());
}

}  // namespace

void grouped_matmul(const LaunchContext& context, int capability, const GroupedMatmul& args) {
  if (args.groups == 0 || args.product.out.size() == 0) return;
  if (args.product.a.size() > 0 && groups_suit_tensor_cores(args)) {
    multiply_on_tensor_cores(context, suits_cutlass(capability, args.product), args);
  } else {
    plain_grouped_matmul(context, args);
  }
}

}  // namespace lockstep::cuda
