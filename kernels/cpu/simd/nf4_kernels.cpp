#include "kernels/cpu/simd/nf4_kernels.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/nf4_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// A block's codes fill 256 bits, so wider vectors are not used.
constexpr hn::CappedTag<float, 8> kLevel;
using Levels = hn::Vec<hn::CappedTag<float, 8>>;
constexpr auto kLevelLanes = static_cast<int>(hn::MaxLanes(kLevel));

#if LOCKSTEP_WIDE_TARGET

// Byte b of each level, for a byte shuffle to look up.
alignas(16) constexpr auto kLevelBytes = [] {
  std::array<std::array<uint8_t, kNf4Codes>, 4> planes{};
  for (int code = 0; code < kNf4Codes; ++code) {
    for (int b = 0; b < 4; ++b) {
      planes[b][code] = static_cast<uint8_t>(std::bit_cast<uint32_t>(kNf4Levels[code]) >> 8 * b);
    }
  }
  return planes;
}();

// Calls use(i, values) with the block's vectors in order. Looking up the four bytes of 32 levels
// and interleaving them takes half the time of looking up whole floats.
template <typename Use>
HWY_INLINE void for_each_vector(const Nf4Block& block, const Use& use) {
  constexpr hn::Repartition<uint8_t, hn::CappedTag<float, 8>> kByte;
  constexpr hn::Repartition<uint16_t, hn::CappedTag<float, 8>> kPair;
  // Interleaving stays within each half of a vector, so the halves first get alternate runs of
  // four codes.
  alignas(16) static constexpr uint8_t kRuns[] = {0, 1, 4, 5, 8,  9,  12, 13,
                                                  2, 3, 6, 7, 10, 11, 14, 15};
  static constexpr int32_t kHalves[] = {0, 1, 4, 5, 2, 3, 6, 7};
  const auto runs =
      hn::TableLookupBytes(hn::LoadU(kByte, block.codes), hn::LoadDup128(kByte, kRuns));
  const auto bytes = hn::BitCast(
      kByte, hn::TableLookupLanes(hn::BitCast(kLevel, runs), hn::SetTableIndices(kLevel, kHalves)));
  const auto earlier = hn::ShiftRight<4>(bytes);
  const auto later = hn::And(bytes, hn::Set(kByte, 15));
  const Levels scale = hn::Set(kLevel, block.scale);

  const auto use_pairs = [&](int first, auto low, auto high) LOCKSTEP_LAMBDA {
    const auto lows = hn::BitCast(kPair, low);
    const auto highs = hn::BitCast(kPair, high);
    use(first, hn::Mul(hn::BitCast(kLevel, hn::InterleaveLower(kPair, lows, highs)), scale));
    use(first + 1, hn::Mul(hn::BitCast(kLevel, hn::InterleaveUpper(kPair, lows, highs)), scale));
  };
  const auto use_codes = [&](int first, auto codes) LOCKSTEP_LAMBDA {
    const auto plane = [&](int b) LOCKSTEP_LAMBDA {
      return hn::TableLookupBytes(hn::LoadDup128(kByte, kLevelBytes[b].data()), codes);
    };
    use_pairs(first, hn::InterleaveLower(kByte, plane(0), plane(1)),
              hn::InterleaveLower(kByte, plane(2), plane(3)));
    use_pairs(first + 2, hn::InterleaveUpper(kByte, plane(0), plane(1)),
              hn::InterleaveUpper(kByte, plane(2), plane(3)));
  };
  use_codes(0, hn::InterleaveLower(kByte, earlier, later));
  use_codes(4, hn::InterleaveUpper(kByte, earlier, later));
}

#else

template <typename Use>
HWY_INLINE void for_each_vector(const Nf4Block& block, const Use& use) {
  float values[kNf4BlockSize];
  dequantize({&block, 1}, values);
  for (int first = 0; first < kNf4BlockSize; first += kLevelLanes) {
    use(first / kLevelLanes, hn::LoadU(kLevel, values + first));
  }
}

#endif

HWY_INLINE void expand_block(const Nf4Block& block, float* to) {
  for_each_vector(block, [&](int64_t i, Levels values)
                             LOCKSTEP_LAMBDA { hn::StoreU(values, kLevel, to + i * kLevelLanes); });
}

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

// Each row has two running sums, whatever the number of rows, so that the others change no bit.
template <int kRows>
void multiply_rows(const View& x, const Nf4Matrix& weights, const View& sums) {
  constexpr int kBlocksAhead = 32;
  const int64_t stride = x.stride;
  for (int64_t output = 0; output < weights.rows; ++output) {
    Levels running[kRows][2];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) running[row][0] = running[row][1] = hn::Zero(kLevel);
    const Nf4Block* block = weights.row(output);
    const float* inputs = x.as<float>();
    for (const float* end = inputs + x.cols; inputs != end; inputs += kNf4BlockSize, ++block) {
      __builtin_prefetch(block + kBlocksAhead);
      for_each_vector(*block, [&](int64_t i, Levels values) LOCKSTEP_LAMBDA {
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const Levels input = hn::LoadU(kLevel, inputs + row * stride + i * kLevelLanes);
          running[row][i % 2] = hn::MulAdd(values, input, running[row][i % 2]);
        }
      });
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      sums.as<float>()[row * sums.stride + output] =
          hn::GetLane(hn::SumOfLanes(kLevel, hn::Add(running[row][0], running[row][1])));
    }
  }
}

void multiply(const View& x, const Nf4Matrix& weights, const View& sums) {
  constexpr std::array kByRows = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                  multiply_rows<4>};
  for (int64_t first = 0; first < x.rows; first += std::ssize(kByRows)) {
    const Range rows = Range{0, x.rows}.piece(first, std::ssize(kByRows));
    kByRows[rows.size() - 1](block_of(x, rows, {0, x.cols}), weights,
                             block_of(sums, rows, {0, sums.cols}));
  }
}

constexpr Nf4Kernels kTable = {expand, multiply};

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

const Nf4Kernels& nf4_kernels(InstructionSet set) { return LOCKSTEP_CHOOSE_TABLE(Nf4Kernels, set); }

}  // namespace lockstep::cpu
#endif
