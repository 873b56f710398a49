#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/view.h"

// NF4, the 4-bit NormalFloat format of QLoRA (Dettmers et al., 2023), as bitsandbytes has it.
namespace lockstep {

constexpr int64_t kNf4BlockSize = 64;
constexpr int kNf4Codes = 16;

// What the codes stand for: quantiles of the normal distribution, scaled to [-1, 1].
constexpr std::array<float, kNf4Codes> kNf4Levels = {
    -1.0F,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F,
    -0.091050036F, 0.0F,        0.0795803F,   0.1609302F,  0.2461123F,   0.33791524F,
    0.44070983F,   0.562617F,   0.72295684F,  1.0F};

// Consecutive elements, each of which is kNf4Levels[its code] * scale. A block has its scale with
// it, so that weights can be sharded and stored as plain runs of bytes.
struct Nf4Block {
  float scale;                       // the largest magnitude
  uint8_t codes[kNf4BlockSize / 2];  // of two neighbours, the earlier has the high four bits

  constexpr int code(int64_t index) const { return codes[index / 2] >> (index % 2 ? 0 : 4) & 15; }
};

// Of a whole number of blocks.
constexpr int64_t nf4_bytes(int64_t elements) {
  return elements / kNf4BlockSize * int64_t{sizeof(Nf4Block)};
}

// On the host, with kNf4BlockSize values for each block. Quantizing what dequantize() gave changes
// no code and no scale. An infinity or NaN leaves no value of its block finite.
void quantize(std::span<const float> values, std::span<Nf4Block> blocks);
void dequantize(std::span<const Nf4Block> blocks, std::span<float> values);

// A matrix whose element (r, c) is element first + r * stride + c of the blocks.
struct Nf4Matrix {
  const Nf4Block* blocks = nullptr;
  int64_t first = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;

  constexpr int64_t size() const { return rows * cols; }
  constexpr int64_t bytes() const { return nf4_bytes(size()); }
  constexpr bool rows_are_whole_blocks() const {
    return first % kNf4BlockSize == 0 && cols % kNf4BlockSize == 0 && stride % kNf4BlockSize == 0;
  }
  // Only if they are.
  constexpr const Nf4Block* row(int64_t index) const {
    return blocks + (first + index * stride) / kNf4BlockSize;
  }
  constexpr Nf4Matrix row_range(int64_t begin, int64_t count) const {
    return {blocks, first + begin * stride, count, cols, stride};
  }
  constexpr Nf4Matrix col_range(int64_t begin, int64_t count) const {
    return {blocks, first + begin, rows, count, stride};
  }
};

// out = x weights^T + bias, straight from the codes. The weights' rows are whole blocks. A row's
// bits do not depend on the other rows. A GPU rounds the weights to x's type. A CPU rounds the
// levels, and each block of x, to 15-bit integers.
struct Nf4Matmul {
  View x;  // may be strided, as may `out`
  Nf4Matrix weights;
  View out;
  View bias;  // optional [1, out.cols]
  // Optional, as in Kernels::grouped_matmul. The step is a whole number of blocks.
  View offsets;
  int64_t step = 0;

  constexpr int64_t groups() const { return offsets ? offsets.size() - 1 : 1; }
  constexpr int64_t first_row(int64_t group) const {
    return offsets ? offsets.as<int32_t>()[group] : group * x.rows;
  }
  constexpr const Nf4Block* weights_of(int64_t group, int64_t output) const {
    return weights.row(output) + group * (step / kNf4BlockSize);
  }
};

}  // namespace lockstep
