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
// int32 [1, values.size()]
Tensor make_ints(Backend& backend, std::span<const int32_t> values);

// Row after row. The view has any floating type, and may be strided.
std::vector<float> read_floats(Backend& backend, const View& view);

}  // namespace lockstep
