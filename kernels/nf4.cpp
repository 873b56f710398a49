#include "kernels/nf4.h"

#include <algorithm>
#include <bit>

#include "core/error.h"

namespace lockstep {
namespace {

// Each rounding here is one that bitsandbytes makes, so values between two levels get its code.
Nf4Block quantized_block(const float* values) {
  // Compared as integers, NaN is the largest.
  int32_t largest = 0;
  for (int64_t i = 0; i < kNf4BlockSize; ++i) {
    largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & 0x7FFFFFFF);
  }
  Nf4Block block{std::bit_cast<float>(largest), {}};
  const float inverse = 1 / std::max(block.scale, 1e-38F);
  int32_t codes[kNf4BlockSize];
  for (int64_t i = 0; i < kNf4BlockSize; ++i) {
    const float scaled = values[i] * inverse;
    int32_t code = 0;
#pragma GCC unroll 16
    for (int above = 1; above < kNf4Codes; ++above) {
      code += scaled > (kNf4Levels[above - 1] + kNf4Levels[above]) / 2;
    }
    codes[i] = code;
  }
  for (int64_t i = 0; i < kNf4BlockSize; i += 2) {
    block.codes[i / 2] = static_cast<uint8_t>(codes[i] << 4 | codes[i + 1]);
  }
  return block;
}

}  // namespace

void quantize(std::span<const float> values, std::span<Nf4Block> blocks) {
  require(values.size() == blocks.size() * kNf4BlockSize, "{} values do not fill {} NF4 blocks",
          values.size(), blocks.size());
  for (size_t index = 0; index < blocks.size(); ++index) {
    blocks[index] = quantized_block(&values[index * kNf4BlockSize]);
  }
}

void dequantize(std::span<const Nf4Block> blocks, std::span<float> values) {
  require(values.size() == blocks.size() * kNf4BlockSize, "{} NF4 blocks do not fill {} values",
          blocks.size(), values.size());
  float* next = values.data();
  for (const Nf4Block& block : blocks) {
    for (const uint8_t pair : block.codes) {
      *next++ = kNf4Levels[pair >> 4] * block.scale;
      *next++ = kNf4Levels[pair & 15] * block.scale;
    }
  }
}

}  // namespace lockstep
