#include "kernels/cuda/grouped_matmul.h"

#include <algorithm>
#include <array>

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

// Operands that start off the alignment pass through scratch memory.
void multiply_groups_aligned(const LaunchContext& context, const GroupedMatmul& args) {
  GroupedMatmul aligned = args;
  Matmul& product = aligned.product;
  const std::array operands{&product.a, &product.b, &product.out};
  const std::array extents{whole_extent(args, product.a, false),
                           whole_extent(args, product.b, !product.transpose_a),
                           whole_extent(args, product.out, product.transpose_a)};
  ScratchParts parts;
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
  mma_grouped_matmul(context, aligned);
  copy_rows(context, staged.back(), extents.back());
}

}  // namespace

void grouped_matmul(const LaunchContext& context, const Matmul& product, const View& offsets,
                    int64_t step) {
  const GroupedMatmul args{product, offsets.as<int32_t>(), narrow<int>(offsets.size() - 1), step};
  if (args.groups == 0 || product.out.size() == 0) return;
  if (product.a.size() > 0 && groups_suit_tensor_cores(args)) {
    multiply_groups_aligned(context, args);
  } else {
    plain_grouped_matmul(context, args);
  }
}

}  // namespace lockstep::cuda
