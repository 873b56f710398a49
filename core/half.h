#pragma once

#include <cstdint>
#include <span>

#include "core/dtype.h"

// Scalar conversions on the host. They round to nearest even and keep infinities and NaN.
namespace lockstep {

uint16_t to_bf16(float value);
uint16_t to_fp16(float value);
float from_bf16(uint16_t bits);
float from_fp16(uint16_t bits);

// `value` as it reads back after being stored as `dtype`.
float rounded_to(DType dtype, float value);

// `stored` holds values.size() elements of `dtype`, at any alignment.
void encode(std::span<const float> values, DType dtype, void* stored);
void decode(const void* stored, DType dtype, std::span<float> values);

}  // namespace lockstep
