#include "autograd/nf4_products.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/integers.h"

namespace lockstep {
namespace {

// A tile spans the whole depth, so no sum is rounded twice. It is about as large as the last level
// of cache, unless it would then have too few outputs for a matmul to run at full speed.
struct TileLimits {
  int64_t elements;
  int64_t least_outputs;
};

bool is_on_host(const Tape& tape) { return tape.context().backend.device().is_host(); }

TileLimits tile_limits(const Tape& tape) {
  return is_on_host(tape) ? TileLimits{int64_t{1} << 19, 512} : TileLimits{int64_t{1} << 24, 2048};
}

// In few sizes, so that one product can reuse another's.
Tensor tile_memory(Tape& tape, DType dtype, int64_t elements) {
  const auto room = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(elements)));
  return tape.context().backend.activations().empty(dtype, 1, room);
}

Tensor expanded_in(const Tensor& memory, Tape& tape, const Nf4Matrix& part) {
  Tensor tile = memory.flat_range(0, part.size()).reshaped(part.rows, part.cols);
  tape.kernels().expand_nf4(part, tile);
  return tile;
}

// The pass decides and not the batch, since a CPU gives a sample the same bits in any batch. On a
// GPU, the library's matmul repays the expansion beyond a few dozen rows.
bool multiplies_codes(const Tape& tape, const Matmul& product, const Nf4Matrix& b, int64_t groups) {
  constexpr int64_t kMostGpuRows = 48;
  require(!product.transpose_a && product.write == Write::overwrite,
          "a product with 4-bit weights cannot give a weight's gradient");
  return tape.context().decodes && product.transpose_b && b.rows_are_whole_blocks() &&
         (is_on_host(tape) || product.a.rows <= kMostGpuRows * groups);
}

}  // namespace

void matmul_nf4(Tape& tape, const Matmul& product, const Nf4Matrix& b) {
  if (multiplies_codes(tape, product, b, 1)) {
    return tape.kernels().nf4_matmul({product.a, b, product.out, product.bias});
  }
  // Tiles begin where an operand's alignment is at its best.
  constexpr int64_t kOutputMultiple = 256;
  const auto [elements, least_outputs] = tile_limits(tape);
  const int64_t depth = product.a.cols;
  const int64_t outputs = product.out.cols;
  const int64_t tiles = ceil_div(outputs, std::max(elements / depth, least_outputs));
  const int64_t width = std::min(round_up(ceil_div(outputs, tiles), kOutputMultiple), outputs);
  const Tensor memory = tile_memory(tape, product.a.dtype, width * depth);
  for (int64_t first = 0; first < outputs; first += width) {
    const int64_t count = std::min(width, outputs - first);
    Matmul part = product;
    part.b = expanded_in(
        memory, tape, product.transpose_b ? b.row_range(first, count) : b.col_range(first, count));
    part.out = product.out.col_range(first, count);
    if (product.bias) part.bias = product.bias.col_range(first, count);
    tape.kernels().matmul(part);
  }
}

void grouped_matmul_nf4(Tape& tape, const Matmul& product, const Nf4Matrix& b, const View& offsets,
                        int64_t step) {
  const int64_t groups = offsets.size() - 1;
  if (groups == 0) return;
  if (multiplies_codes(tape, product, b, groups) && step % kNf4BlockSize == 0) {
    return tape.kernels().nf4_matmul({product.a, b, product.out, {}, offsets, step});
  }
  const int64_t at_once = std::clamp<int64_t>(tile_limits(tape).elements / b.size(), 1, groups);
  const Tensor memory = tile_memory(tape, product.a.dtype, at_once * b.size());
  for (int64_t first = 0; first < groups; first += at_once) {
    const int64_t count = std::min(at_once, groups - first);
    const Nf4Matrix stack{b.blocks, b.first + first * step, count, b.size(), step};
    Matmul part = product;
    part.b = expanded_in(memory, tape, stack).row_range(0, 1).reshaped(b.rows, b.cols);
    // A dry run has no offsets, and would count every row for every tile.
    if (tape.context().backend.device().only_counts()) {
      part.a.rows = part.out.rows = product.a.rows * count / groups;
    }
    tape.kernels().grouped_matmul(part, offsets.flat_range(first, count + 1), b.size());
  }
}

Tensor expanded(Tape& tape, const Weight& weight, DType dtype) {
  if (!weight.is_quantized()) return {weight.value(), nullptr};
  return expanded_in(tile_memory(tape, dtype, weight.nf4().size()), tape, weight.nf4());
}

}  // namespace lockstep
