#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"

// Moves values between a test and the memory of any back end.
namespace lockstep {

std::vector<float> random_floats(uint64_t key, int64_t count, float deviation = 1);

// The values are rounded to `dtype`.
Tensor make_tensor(Backend& backend, DType dtype, int64_t rows, int64_t cols,
                   std::span<const float> values);
Tensor random_tensor(Backend& backend, DType dtype, int64_t rows, int64_t cols, uint64_t key,
                     float deviation = 1);
// One row of int32 or int64.
Tensor make_ints(Backend& backend, std::span<const int32_t> values);
Tensor make_longs(Backend& backend, std::span<const int64_t> values);

// Row after row. The view has any floating type, and may be strided.
std::vector<float> read_floats(Backend& backend, const View& view);

template <typename T>
std::vector<T> read_integers(Backend& backend, const View& view) {
  std::vector<T> values(view.size());
  download_now(backend.device(), view, values.data());
  return values;
}

}  // namespace lockstep
