#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

enum class DType : uint8_t { fp32, bf16, fp16, int32, int64, byte };

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t sizes[] = {4, 2, 2, 4, 8, 1};
  return sizes[static_cast<int>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view names[] = {"fp32", "bf16", "fp16", "int32", "int64", "byte"};
  return names[static_cast<int>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype <= DType::fp16; }

}  // namespace lockstep
