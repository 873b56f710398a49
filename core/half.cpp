#include "core/half.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "core/error.h"
#include "core/fp8.h"

namespace lockstep {
namespace {

constexpr uint32_t kFloatInfinity = 0x7F800000;
constexpr uint32_t kFp16Rebias = (127U - 15U) << 23;

uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

uint32_t fp16_magnitude(float magnitude) {
  if (std::isnan(magnitude)) return 0x7E00;
  if (magnitude >= 65520.0F) return 0x7C00;
  if (magnitude < 0x1p-14F) return static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  return shift_to_nearest_even(std::bit_cast<uint32_t>(magnitude) - kFp16Rebias, 13);
}

}  // namespace

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>(std::isnan(value) ? (bits >> 16) | 0x40
                                                 : shift_to_nearest_even(bits, 16));
}

uint16_t to_fp16(float value) {
  return static_cast<uint16_t>((std::signbit(value) ? 0x8000 : 0) |
                               fp16_magnitude(std::fabs(value)));
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float from_fp16(uint16_t bits) {
  const uint32_t field = bits & 0x7FFFU;
  const float magnitude =
      field < 0x400 ? static_cast<float>(field) * 0x1p-24F
                    : std::bit_cast<float>(field >= 0x7C00 ? (field << 13) | kFloatInfinity
                                                           : (field << 13) + kFp16Rebias);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float rounded_to(DType dtype, float value) {
  if (is_fp8(dtype)) return from_fp8(dtype, to_fp8(dtype, value));
  if (dtype == DType::bf16) return from_bf16(to_bf16(value));
  return dtype == DType::fp16 ? from_fp16(to_fp16(value)) : value;
}

void encode(std::span<const float> values, DType dtype, void* stored) {
  if (is_fp8(dtype)) {
    std::ranges::transform(values, static_cast<uint8_t*>(stored),
                           [dtype](float value) { return to_fp8(dtype, value); });
    return;
  }
  require(is_floating(dtype), "cannot store floats as {}", name_of(dtype));
  if (values.empty()) return;
  if (dtype == DType::fp32) {
    std::memcpy(stored, values.data(), values.size_bytes());
    return;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t bits = dtype == DType::bf16 ? to_bf16(values[i]) : to_fp16(values[i]);
    std::memcpy(static_cast<std::byte*>(stored) + i * sizeof bits, &bits, sizeof bits);
  }
}

void decode(const void* stored, DType dtype, std::span<float> values) {
  if (is_fp8(dtype)) {
    std::ranges::transform(std::span(static_cast<const uint8_t*>(stored), values.size()),
                           values.begin(), [dtype](uint8_t code) { return from_fp8(dtype, code); });
    return;
  }
  require(is_floating(dtype), "cannot read {} as floats", name_of(dtype));
  if (values.empty()) return;
  if (dtype == DType::fp32) {
    std::memcpy(values.data(), stored, values.size_bytes());
    return;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(stored) + i * sizeof bits, sizeof bits);
    values[i] = dtype == DType::bf16 ? from_bf16(bits) : from_fp16(bits);
  }
}

}  // namespace lockstep
