#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace lockstep {

// Makes and holds the large arrays of one call, with the same values on any back end.
class Arrays {
 public:
  // Inputs have values that `dtype` can hold. `stored` is that type, or else fp32.
  Arrays(Backend& backend, DType dtype, DType stored)
      : backend_(backend), dtype_(dtype), stored_(stored) {}

  Kernels& kernels() { return backend_.kernels(); }

  // Seeded normal values.
  View input(int64_t rows, int64_t cols, float deviation = 1);
  View wide_input(int64_t rows, int64_t cols);
  View zeros(int64_t rows, int64_t cols) { return zeros(stored_, rows, cols); }
  View zeros(DType dtype, int64_t rows, int64_t cols);
  View floats(int64_t rows, int64_t cols, std::span<const float> values);
  View ints(std::span<const int32_t> values);

 private:
  View repeating(DType dtype, DType stored, int64_t rows, int64_t cols, float deviation);
  View hold(Tensor tensor);

  Backend& backend_;
  DType dtype_;
  DType stored_;
  std::vector<Tensor> held_;
};

}  // namespace lockstep
