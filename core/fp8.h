#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "core/dtype.h"

// Scalar conversions for the two FP8 formats. e4m3 is PyTorch's float8_e4m3fn, which has no
// infinity.
namespace lockstep {

struct Fp8Format {
  uint32_t mantissa_bits;
  uint32_t bias;
  float largest;
  float least_normal;
  float least;  // also the distance between subnormal values

  constexpr uint32_t dropped_bits() const { return 23 - mantissa_bits; }
  // What turns its exponent field into a float's.
  constexpr uint32_t rebias() const { return (127 - bias) << 23; }
};

constexpr Fp8Format fp8_format(DType dtype) {
  return dtype == DType::e4m3 ? Fp8Format{3, 7, 448, 0x1p-6F, 0x1p-9F}
                              : Fp8Format{2, 15, 57344, 0x1p-14F, 0x1p-16F};
}

// Rounds to nearest even and saturates, even an infinity, as a GPU's instruction does.
constexpr uint8_t to_fp8(DType dtype, float value) {
  const Fp8Format format = fp8_format(dtype);
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 24) & 0x80;
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0x7F;
  const float magnitude = std::min(std::bit_cast<float>(bits & 0x7FFFFFFF), format.largest);
  if (magnitude < format.least_normal) {
    // The sum's last place is format.least, so the addition does the rounding.
    const float sum = magnitude + format.least * 0x1p23F;
    return static_cast<uint8_t>(sign | std::bit_cast<uint32_t>(sum));
  }
  const uint32_t field = std::bit_cast<uint32_t>(magnitude) - format.rebias();
  const uint32_t shift = format.dropped_bits();
  const uint32_t half = (1U << (shift - 1)) - 1 + ((field >> shift) & 1);
  return static_cast<uint8_t>(sign | ((field + half) >> shift));
}

constexpr float from_fp8(DType dtype, uint8_t code) {
  const Fp8Format format = fp8_format(dtype);
  const uint32_t field = code & 0x7FU;
  float magnitude = field >> format.mantissa_bits == 0
                        ? static_cast<float>(field) * format.least
                        : std::bit_cast<float>((field << format.dropped_bits()) + format.rebias());
  if (magnitude > format.largest) {
    magnitude = dtype == DType::e5m2 && field == 0x7C ? std::numeric_limits<float>::infinity()
                                                      : std::numeric_limits<float>::quiet_NaN();
  }
  return code == field ? magnitude : -magnitude;
}

}  // namespace lockstep
