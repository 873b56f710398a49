#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "core/exact_sum.h"
#include "core/half.h"
#include "core/integers.h"
#include "core/random.h"

namespace lockstep {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Every midpoint between neighbours goes to the even one, and anything beside it to the nearer.
void expect_nearest_even(uint16_t (*narrowed)(float), float (*widened)(uint16_t), int largest) {
  for (int bits = 0; bits < largest; ++bits) {
    const float low = widened(bits);
    const float middle = low + (widened(bits + 1) - low) / 2;
    ASSERT_EQ(narrowed(low), bits);
    ASSERT_EQ(narrowed(-low), bits | 0x8000);
    ASSERT_EQ(narrowed(middle), bits + bits % 2);
    ASSERT_EQ(narrowed(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrowed(std::nextafter(middle, kInfinity)), bits + 1);
  }
}

TEST(Half, RoundsToNearestEven) {
  expect_nearest_even(to_fp16, from_fp16, 0x7BFF);
  expect_nearest_even(to_bf16, from_bf16, 0x7F7F);
  EXPECT_EQ(from_fp16(0x3C00), 1.0F);
  EXPECT_EQ(from_fp16(0x0001), 0x1p-24F);
  EXPECT_EQ(from_bf16(0xC040), -3.0F);
}

TEST(Half, KeepsWhatIsNotFinite) {
  EXPECT_EQ(rounded_to(DType::fp16, 65519.0F), 65504.0F);
  EXPECT_EQ(rounded_to(DType::fp16, 65520.0F), kInfinity);
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    EXPECT_EQ(rounded_to(dtype, -kInfinity), -kInfinity);
    EXPECT_TRUE(std::isnan(rounded_to(dtype, std::bit_cast<float>(0x7F800001U))));
    EXPECT_TRUE(std::isnan(rounded_to(dtype, std::bit_cast<float>(0xFFFFFFFFU))));
  }
}

double sum_exactly(const std::vector<float>& values) {
  std::vector<int64_t> bins(kExactSumBins);
  for (const float value : values) {
    const ExactTerm term = exact_term(std::bit_cast<uint32_t>(value));
    bins[term.bin] += term.amount;
  }
  return exact_total(bins);
}

TEST(ExactSum, LosesNothingBetweenLargeTerms) {
  EXPECT_EQ(sum_exactly({1e30F, 0.25F, -1e30F, 3.0F}), 3.25);
  EXPECT_EQ(sum_exactly({0x1p-149F, 0x1p-126F}), 0x1p-149 + 0x1p-126);
  EXPECT_TRUE(std::isnan(sum_exactly({1.0F, kInfinity, -kInfinity})));
}

TEST(Random, NormalsDoNotDependOnWhereADrawStarts) {
  std::vector<float> whole(101);
  std::vector<float> part(50);
  fill_normal(7, 0, 1, whole);
  fill_normal(7, 33, 1, part);
  EXPECT_TRUE(std::equal(part.begin(), part.end(), whole.begin() + 33));
}

TEST(Random, NormalsHaveTheRightMoments) {
  std::vector<float> values(400000);
  fill_normal(named_key(0, "weight"), 0, 0.5F, values);
  double moments[5] = {};
  for (const float value : values) {
    for (int power = 1; power < 5; ++power) moments[power] += std::pow(value / 0.5, power) / 4e5;
  }
  EXPECT_NEAR(moments[1], 0, 0.01);
  EXPECT_NEAR(moments[2], 1, 0.01);
  EXPECT_NEAR(moments[4], 3, 0.06);
}

TEST(Random, KeyZeroGivesThePublishedSplitMix64Sequence) {
  EXPECT_EQ(random_bits(0, 0), 0xE220A8397B1DCDAF);
  EXPECT_EQ(random_bits(0, 1), 0x6E789E6AA1B965F4);
}

TEST(Integers, NarrowingIsChecked) {
  EXPECT_EQ(narrow<int32_t>(int64_t{2147483647}), 2147483647);
  EXPECT_THROW(narrow<int32_t>(int64_t{2147483648}), Error);
}

}  // namespace
}  // namespace lockstep
