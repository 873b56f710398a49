#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "core/file.h"
#include "model_io/safetensors.h"

namespace lockstep {

// One tensor of an open safetensors file, which must outlive it.
struct StoredValues {
  const File* file = nullptr;
  StoredTensor tensor;
  // An FP8 tensor has a scale for each block of its last two axes. Those at the edges may be
  // smaller.
  struct Blocks {
    std::shared_ptr<const StoredValues> scales;
    int64_t rows = 0;
    int64_t cols = 0;
  } blocks;
  // Reads it, if the file holds its 4-bit codes.
  std::function<void(int64_t first, std::span<float> values)> four_bit;

  // Elements [first, first + values.size()) in row-major order.
  void read(int64_t first, std::span<float> values) const;
  // The same, or else of the matrix's transpose.
  void read(int64_t first, std::span<float> values, bool transposed) const;
};

}  // namespace lockstep
