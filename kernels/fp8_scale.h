#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "core/fp8.h"
#include "kernels/fp8_arguments.h"

namespace lockstep {

// What an FP8 value is multiplied by to give the value that it stands for: the least power of two
// that brings `largest` into e4m3's range, or the least power of 16 for e5m2, which has range to
// spare. Dividing by a power of two is exact, so a value's rounding does not depend on the other
// values unless it underflows. Coarse scales also change seldom, and so can be guessed.
//
// The cast would saturate an infinity and hide it. So unless `largest` is finite the scale is NaN,
// and with it every product.
constexpr float fp8_scale(DType format, float largest) {
  // The product of two scales must not underflow.
  constexpr int kLeastExponent = -60;
  const auto bits = std::bit_cast<uint32_t>(largest);
  if (bits >= 0x7F800000) return std::numeric_limits<float>::quiet_NaN();
  // The logarithm of the ratio, rounded up.
  const auto limit = std::bit_cast<int32_t>(fp8_format(format).largest);
  int exponent = std::max(-((limit - static_cast<int32_t>(bits)) >> 23), int{kLeastExponent});
  if (format == DType::e5m2) exponent = (exponent + 3) & ~3;
  return std::bit_cast<float>((exponent + 127) << 23);
}

// The largest of that and args.other_scales. As bits, NaN is the largest.
constexpr float shared_fp8_scale(const Fp8Cast& args, float largest) {
  auto bits = std::bit_cast<uint32_t>(fp8_scale(args.format, largest));
  for (int64_t i = 0; i < args.other_scales.size(); ++i) {
    bits = std::max(bits, std::bit_cast<uint32_t>(args.other_scales.as<float>()[i]));
  }
  return std::bit_cast<float>(bits);
}

}  // namespace lockstep
