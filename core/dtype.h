#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

// e4m3 and e5m2 are the two FP8 formats, named by their bits of exponent and mantissa.
enum class DType : uint8_t { fp32, bf16, fp16, int32, int64, byte, e4m3, e5m2 };

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t sizes[] = {4, 2, 2, 4, 8, 1, 1, 1};
  return sizes[static_cast<int>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view names[] = {"fp32",  "bf16", "fp16", "int32",
                                        "int64", "byte", "e4m3", "e5m2"};
  return names[static_cast<int>(dtype)];
}

// The types that every kernel computes in. Only products take FP8.
constexpr bool is_floating(DType dtype) { return dtype <= DType::fp16; }
constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }

}  // namespace lockstep
