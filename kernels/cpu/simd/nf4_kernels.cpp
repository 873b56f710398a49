#include "kernels/cpu/simd/nf4_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/nf4_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// The integer that stands for a level of 1, and for a block's largest input. Eight products of two
// such fit in 32 bits.
constexpr float kFixedOne = 16383;

constexpr auto kFixedLevels = [] {
  std::array<int16_t, kNf4Codes> levels{};
  for (int code = 0; code < kNf4Codes; ++code) {
    const float level = kNf4Levels[code] * kFixedOne;
    levels[code] = static_cast<int16_t>(level + (level < 0 ? -0.5F : 0.5F));
  }
  return levels;
}();

#if LOCKSTEP_WIDE_TARGET

// A block's codes fill 256 bits, so wider vectors are not used.
using SumTag = hn::CappedTag<float, 8>;
using Sums = hn::Vec<SumTag>;
constexpr SumTag kSum;
constexpr hn::Repartition<uint8_t, SumTag> kByte;
constexpr hn::Repartition<int16_t, SumTag> kShort;
using Bytes = hn::Vec<hn::Repartition<uint8_t, SumTag>>;

// Byte b of each level. Looking levels up a byte at a time, 32 at once, and interleaving the bytes
// is faster than looking up whole ones.
template <typename Level>
constexpr auto bytes_of(const std::array<Level, kNf4Codes>& levels) {
  std::array<std::array<uint8_t, kNf4Codes>, sizeof(Level)> planes{};
  for (int code = 0; code < kNf4Codes; ++code) {
    const auto bytes = std::bit_cast<std::array<uint8_t, sizeof(Level)>>(levels[code]);
    for (size_t b = 0; b < sizeof(Level); ++b) planes[b][code] = bytes[b];
  }
  return planes;
}
alignas(16) constexpr auto kLevelBytes = bytes_of(kNf4Levels);
alignas(16) constexpr auto kFixedLevelBytes = bytes_of(kFixedLevels);

HWY_INLINE Bytes look_up(const std::array<uint8_t, kNf4Codes>& plane, Bytes codes) {
  return hn::TableLookupBytes(hn::LoadDup128(kByte, plane.data()), codes);
}

// Sixteen values, from the two low and the two high bytes of their levels.
HWY_INLINE void store_values(Bytes low, Bytes high, float scale, float* to) {
  const auto lows = hn::BitCast(kShort, low);
  const auto highs = hn::BitCast(kShort, high);
  const Sums first = hn::BitCast(kSum, hn::InterleaveLower(kShort, lows, highs));
  const Sums second = hn::BitCast(kSum, hn::InterleaveUpper(kShort, lows, highs));
  hn::StoreU(hn::Mul(first, hn::Set(kSum, scale)), kSum, to);
  hn::StoreU(hn::Mul(second, hn::Set(kSum, scale)), kSum, to + 8);
}

HWY_INLINE void expand_codes(Bytes codes, float scale, float* to) {
  const Bytes planes[] = {look_up(kLevelBytes[0], codes), look_up(kLevelBytes[1], codes),
                          look_up(kLevelBytes[2], codes), look_up(kLevelBytes[3], codes)};
  store_values(hn::InterleaveLower(kByte, planes[0], planes[1]),
               hn::InterleaveLower(kByte, planes[2], planes[3]), scale, to);
  store_values(hn::InterleaveUpper(kByte, planes[0], planes[1]),
               hn::InterleaveUpper(kByte, planes[2], planes[3]), scale, to + 16);
}

HWY_INLINE void expand_block(const Nf4Block& block, float* to) {
  // Interleaving stays within each half of a vector, so the halves first get alternate runs of
  // four codes.
  alignas(16) static constexpr uint8_t kRuns[] = {0, 1, 4, 5, 8,  9,  12, 13,
                                                  2, 3, 6, 7, 10, 11, 14, 15};
  static constexpr int32_t kHalves[] = {0, 1, 4, 5, 2, 3, 6, 7};
  const Bytes runs =
      hn::TableLookupBytes(hn::LoadU(kByte, block.codes), hn::LoadDup128(kByte, kRuns));
  const Bytes pairs = hn::BitCast(
      kByte, hn::TableLookupLanes(hn::BitCast(kSum, runs), hn::SetTableIndices(kSum, kHalves)));
  const Bytes earlier = hn::ShiftRight<4>(pairs);
  const Bytes later = hn::And(pairs, hn::Set(kByte, 15));
  expand_codes(hn::InterleaveLower(kByte, earlier, later), block.scale, to);
  expand_codes(hn::InterleaveUpper(kByte, earlier, later), block.scale, to + 32);
}

// The levels of one block, as integers.
class FixedBlock {
 public:
  // Where they have an element: the even ones come first, as the interleaving leaves them.
  static constexpr int64_t place_of(int64_t element) {
    const int64_t pair = element / 2;
    return element % 2 * 32 + pair / 8 % 2 * 16 + pair / 16 * 8 + pair % 8;
  }

  HWY_INLINE explicit FixedBlock(const Nf4Block& block) : scale_(hn::Set(kSum, block.scale)) {
    const Bytes pairs = hn::LoadU(kByte, block.codes);
    fill(hn::ShiftRight<4>(pairs), levels_);
    fill(hn::And(pairs, hn::Set(kByte, 15)), levels_ + 2);
  }

  HWY_INLINE Sums add_product(const FixedInputs& x, Sums sums) const {
    const auto total =
        hn::Add(hn::Add(products(x, 0), products(x, 1)), hn::Add(products(x, 2), products(x, 3)));
    return hn::MulAdd(hn::ConvertTo(kSum, total), hn::Mul(scale_, hn::Set(kSum, x.scale)), sums);
  }

 private:
  static HWY_INLINE void fill(Bytes codes, Bytes* levels) {
    const Bytes low = look_up(kFixedLevelBytes[0], codes);
    const Bytes high = look_up(kFixedLevelBytes[1], codes);
    levels[0] = hn::InterleaveLower(kByte, low, high);
    levels[1] = hn::InterleaveUpper(kByte, low, high);
  }

  // Highway 1.0 does not say which products its own form of this instruction adds.
  HWY_INLINE hn::Vec<hn::Repartition<int32_t, SumTag>> products(const FixedInputs& x,
                                                                int64_t i) const {
    return {_mm256_madd_epi16(levels_[i].raw, hn::LoadU(kShort, x.values + 16 * i).raw)};
  }

  Sums scale_;
  Bytes levels_[4];
};

#else

using SumTag = hn::CappedTag<float, 1>;
using Sums = hn::Vec<SumTag>;
constexpr SumTag kSum;

HWY_INLINE void expand_block(const Nf4Block& block, float* to) {
  dequantize({&block, 1}, {to, kNf4BlockSize});
}

class FixedBlock {
 public:
  static constexpr int64_t place_of(int64_t element) { return element; }

  explicit FixedBlock(const Nf4Block& block) : scale_(block.scale) {
    for (int64_t i = 0; i < kNf4BlockSize; ++i) levels_[i] = kFixedLevels[block.code(i)];
  }

  Sums add_product(const FixedInputs& x, Sums sums) const {
    int64_t total = 0;
    for (int64_t i = 0; i < kNf4BlockSize; ++i) total += int64_t{levels_[i]} * x.values[i];
    return hn::MulAdd(hn::Set(kSum, static_cast<float>(total)), hn::Set(kSum, scale_ * x.scale),
                      sums);
  }

 private:
  float scale_;
  int16_t levels_[kNf4BlockSize];
};

#endif

void expand(const Nf4Matrix& from, const View& to, Range rows) {
  for (int64_t row = rows.first; row < rows.end; ++row) {
    for (int64_t col = 0, count = 0; col < from.cols; col += count) {
      const int64_t element = from.first + row * from.stride + col;
      const int64_t skipped = element % kNf4BlockSize;
      count = std::min(kNf4BlockSize - skipped, from.cols - col);
      const Nf4Block& block = from.blocks[element / kNf4BlockSize];
      const Row out = row_of(to, row, col);
      if (count == kNf4BlockSize && to.dtype == DType::fp32) {
        expand_block(block, reinterpret_cast<float*>(out.data));
        continue;
      }
      HWY_ALIGN float values[kNf4BlockSize];
      expand_block(block, values);
      for_each_part(count, [&](Part part) LOCKSTEP_LAMBDA {
        store(load(float_row(values + skipped), part), out, part);
      });
    }
  }
}

FixedInputs fixed_block(Row x) {
  // Compared as integers, NaN is the largest, and so reaches the scale.
  auto largest = hn::Zero(kInt);
  for (int64_t i = 0; i < kNf4BlockSize; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(kInt, hn::Abs(load_whole(x, i))));
  }
  const float range =
      std::max(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInt, largest))), 1e-29F);
  FixedInputs fixed{.values = {}, .scale = range / kFixedOne / kFixedOne};
  if (!std::isfinite(range)) return fixed;
  HWY_ALIGN int32_t rounded[kNf4BlockSize];
  for (int64_t i = 0; i < kNf4BlockSize; i += kLanes) {
    hn::Store(hn::NearestInt(hn::Mul(load_whole(x, i), splat(kFixedOne / range))), kInt,
              rounded + i);
  }
#pragma GCC unroll 64
  for (int64_t i = 0; i < kNf4BlockSize; ++i) {
    fixed.values[FixedBlock::place_of(i)] = static_cast<int16_t>(rounded[i]);
  }
  return fixed;
}

void fix_inputs(const View& x, FixedInputs* to) {
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t col = 0; col < x.cols; col += kNf4BlockSize)
      *to++ = fixed_block(row_of(x, row, col));
  }
}

template <int kRows>
void multiply_rows(const FixedInputs* x, const Nf4Matrix& weights, const View& out) {
  constexpr int kBlocksAhead = 64;
  const int64_t blocks = weights.cols / kNf4BlockSize;
  for (int64_t output = 0; output < weights.rows; ++output) {
    Sums sums[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) sums[row] = hn::Zero(kSum);
    const Nf4Block* own = weights.row(output);
    for (int64_t i = 0; i < blocks; ++i) {
      __builtin_prefetch(own + i + kBlocksAhead);
      const FixedBlock block(own[i]);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row)
        sums[row] = block.add_product(x[row * blocks + i], sums[row]);
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      out.as<float>()[row * out.stride + output] = hn::GetLane(hn::SumOfLanes(kSum, sums[row]));
    }
  }
}

void multiply(const FixedInputs* x, const Nf4Matrix& weights, const View& out) {
  constexpr std::array kByRows = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                  multiply_rows<4>};
  for (int64_t first = 0; first < out.rows; first += std::ssize(kByRows)) {
    const Range rows = Range{0, out.rows}.piece(first, std::ssize(kByRows));
    kByRows[rows.size() - 1](x + first * (weights.cols / kNf4BlockSize), weights,
                             block_of(out, rows, {0, out.cols}));
  }
}

constexpr Nf4Kernels kTable = {expand, fix_inputs, multiply};

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

const Nf4Kernels& nf4_kernels(InstructionSet set) { return LOCKSTEP_CHOOSE_TABLE(Nf4Kernels, set); }

}  // namespace lockstep::cpu
#endif
