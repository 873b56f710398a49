#include "core/fp8.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "core/half.h"

namespace lockstep {
namespace {

TEST(Fp8, RoundsToNearestEvenAndSaturates) {
  constexpr float kHuge = std::numeric_limits<float>::infinity();
  for (const auto& [format, last] : {std::pair{DType::e4m3, 0x7E}, {DType::e5m2, 0x7B}}) {
    for (int code = 0; code < last; ++code) {
      const float low = from_fp8(format, code);
      const float middle = (low + from_fp8(format, code + 1)) / 2;
      ASSERT_EQ(to_fp8(format, low), code);
      ASSERT_EQ(to_fp8(format, -low), code | 0x80);
      ASSERT_EQ(to_fp8(format, middle), code + code % 2);
      ASSERT_EQ(to_fp8(format, std::nextafter(middle, 0.0F)), code);
      ASSERT_EQ(to_fp8(format, std::nextafter(middle, kHuge)), code + 1);
    }
    EXPECT_EQ(to_fp8(format, kHuge), last);
    EXPECT_TRUE(std::isnan(rounded_to(format, std::nanf(""))));
  }
  EXPECT_EQ(from_fp8(DType::e4m3, 0x7E), 448);
  EXPECT_EQ(from_fp8(DType::e5m2, 0xFC), -kHuge);
}

// The figures are PyTorch's, as `./run parity fp8` checks.
TEST(Fp8, EveryBf16ValueGetsPyTorchsCode) {
  const auto digest_of = [](DType format) {
    uint32_t digest = 0;
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
      if (!std::isnan(from_bf16(bits))) digest = digest * 257 + to_fp8(format, from_bf16(bits));
    }
    return digest;
  };
  EXPECT_EQ(digest_of(DType::e4m3), 1636190526U);
  EXPECT_EQ(digest_of(DType::e5m2), 4029150042U);
}

}  // namespace
}  // namespace lockstep
