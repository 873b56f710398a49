#include "kernels/cpu/simd/tile_kernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/integers.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/tile_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// Six rows of sums, one row of b and one element of a fill the 32 or 16 vector registers.
constexpr int kBlockRows = 6;
constexpr int kBlockVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int64_t kPanelCols = kBlockVectors * kLanes;
constexpr int64_t kCacheLine = 64;

// A matrix seen as words.
template <DType kType, Pairing kPairing>
class WordSource {
 public:
  explicit WordSource(const View& view) : view_(view) {}

  int64_t rows() const { return ceil_div(view_.rows, kRowsPerWord); }
  int64_t cols() const { return ceil_div(view_.cols, kColsPerWord); }

  // Whether `count` vectors, from this one down, need no padding.
  HWY_INLINE bool holds(int64_t row, int64_t col, int64_t count) const {
    return (row + count) * kRowsPerWord <= view_.rows &&
           (col + kLanes) * kColsPerWord <= view_.cols;
  }

  HWY_INLINE Floats whole(int64_t row, int64_t col) const {
    const int64_t offset = row * kRowsPerWord * view_.stride + col * kColsPerWord;
    if constexpr (kPairing == Pairing::none)
      return load_whole({view_.as<std::byte>(), kType}, offset);
    const uint16_t* from = view_.as<uint16_t>() + offset;
    if constexpr (kPairing == Pairing::in_row) {
      Floats words;
      std::memcpy(static_cast<void*>(&words), from, sizeof words);
      return words;
    }
    const Words high = hn::ShiftLeft<16>(load_half_words(from + view_.stride));
    return hn::BitCast(kFloat, hn::Or(load_half_words(from), high));
  }

  // Any vector, with zeros for what lies outside the matrix.
  HWY_NOINLINE void padded(int64_t row, int64_t col, float* to) const {
    constexpr int64_t kWidth = kLanes * kColsPerWord;
    constexpr int64_t kSize = size_of(kType);
    HWY_ALIGN std::byte copy[kRowsPerWord][kWidth * kSize] = {};
    const int64_t count = std::min(kWidth, view_.cols - col * kColsPerWord);
    for (int64_t i = 0; i < std::min(kRowsPerWord, view_.rows - row * kRowsPerWord); ++i) {
      const int64_t offset = (row * kRowsPerWord + i) * view_.stride + col * kColsPerWord;
      std::memcpy(copy[i], view_.as<std::byte>() + offset * kSize, count * kSize);
    }
    hn::StoreU(WordSource({copy, kType, kRowsPerWord, kWidth, kWidth}).whole(0, 0), kFloat, to);
  }

 private:
  static constexpr int64_t kRowsPerWord = kPairing == Pairing::in_column ? 2 : 1;
  static constexpr int64_t kColsPerWord = kPairing == Pairing::in_row ? 2 : 1;

  View view_;
};

// Dealing out the even and the odd elements log2(n) times transposes n vectors of n.
template <int kRoundsLeft = kLanes / 2, typename Vector>
HWY_INLINE void transpose(Vector (&vectors)[kLanes]) {
  if constexpr (kRoundsLeft > 0) {
    Vector dealt[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      const int even = 2 * i;
      dealt[i] = ConcatEven(kFloat, vectors[even + 1], vectors[even]);
      dealt[i + kLanes / 2] = ConcatOdd(kFloat, vectors[even + 1], vectors[even]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) vectors[i] = dealt[i];
    transpose<kRoundsLeft / 2>(vectors);
  }
}

template <typename Source>
HWY_INLINE void copy_vector(const Source& source, int64_t row, int64_t col, float* to) {
  if (source.holds(row, col, 1)) {
    hn::StoreU(source.whole(row, col), kFloat, to);
  } else {
    source.padded(row, col, to);
  }
}

template <typename Source>
HWY_INLINE void transpose_square(const Source& source, int64_t row, int64_t col, float* to,
                                 int64_t stride) {
  Floats square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = source.whole(row + i, col);
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) hn::StoreU(square[i], kFloat, to + i * stride);
}

template <typename Source>
HWY_NOINLINE void transpose_edge(const Source& source, int64_t row, int64_t col, float* to,
                                 int64_t stride) {
  HWY_ALIGN float square[kLanes][kLanes] = {};
  for (int64_t i = 0; i < std::min(kLanes, source.rows() - row); ++i) {
    copy_vector(source, row + i, col, square[i]);
  }
  const WordSource<DType::fp32, Pairing::none> words({square, DType::fp32, kLanes, kLanes, kLanes});
  transpose_square(words, 0, 0, to, stride);
}

template <bool kTransposed, DType kType, Pairing kPairing>
void pack_as(const View& from, float* to, int64_t stride) {
  const WordSource<kType, kPairing> source(from);
  const int64_t rows = source.rows();
  const int64_t cols = source.cols();
  for (int64_t row = 0; row < rows; row += kTransposed ? kLanes : 1) {
    for (int64_t col = 0; col < cols; col += kLanes) {
      if constexpr (!kTransposed) {
        copy_vector(source, row, col, to + row * stride + col);
      } else if (source.holds(row, col, kLanes)) {
        transpose_square(source, row, col, to + col * stride + row, stride);
      } else {
        transpose_edge(source, row, col, to + col * stride + row, stride);
      }
    }
  }
}

template <bool kTransposed>
void pack(const View& from, Pairing pairing, float* to, int64_t stride) {
  if (pairing == Pairing::in_row) {
    pack_as<kTransposed, DType::bf16, Pairing::in_row>(from, to, stride);
  } else if (pairing == Pairing::in_column) {
    pack_as<kTransposed, DType::bf16, Pairing::in_column>(from, to, stride);
  } else if (from.dtype == DType::bf16) {
    pack_as<kTransposed, DType::bf16, Pairing::none>(from, to, stride);
  } else if (from.dtype == DType::fp16) {
    pack_as<kTransposed, DType::fp16, Pairing::none>(from, to, stride);
  } else {
    pack_as<kTransposed, DType::fp32, Pairing::none>(from, to, stride);
  }
}

template <bool kPaired>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kPaired) {
    // Highway 1.0 has no target with this instruction, and its intrinsic would need one.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

template <bool kPaired, int kRows, int kVectors>
void multiply_block(const TileProduct& product, const float* a, const float* b, float* c) {
  const int64_t a_row_step = product.a_row_step;
  const int64_t c_stride = product.c_stride;
  Floats sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) {
    sums[n / kVectors][n % kVectors] = hn::Zero(kFloat);
    __builtin_prefetch(c + n / kVectors * c_stride + n % kVectors * kLanes, 1);
  }
  for (int64_t left = product.depth; left > 0; --left) {
    Floats b_row[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(kFloat, b + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      float word = 0;
      std::memcpy(&word, a + i * a_row_step, sizeof word);
      const Floats a_element = splat(word);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = multiply_add<kPaired>(a_element, b_row[j], sums[i][j]);
      }
    }
    a += product.a_depth_step;
    b += product.b_stride;
  }
  const bool accumulate = product.accumulate;
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) {
    float* to = c + n / kVectors * c_stride + n % kVectors * kLanes;
    const Floats sum = sums[n / kVectors][n % kVectors];
    hn::StoreU(accumulate ? hn::Add(sum, hn::LoadU(kFloat, to)) : sum, kFloat, to);
  }
}

// The function for r rows and v vectors is at (r - 1) * kBlockVectors + v - 1.
template <bool kPaired, int... kIndex>
constexpr auto list_blocks(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{
      &multiply_block<kPaired, kIndex / kBlockVectors + 1, kIndex % kBlockVectors + 1>...};
}
template <bool kPaired>
constexpr auto kBlocks =
    list_blocks<kPaired>(std::make_integer_sequence<int, kBlockRows * kBlockVectors>());

// Spreads the requests for some memory over a number of calls, since a burst of them would stall.
class Prefetcher {
 public:
  Prefetcher(const Prefetch& memory, int64_t calls)
      : memory_(memory),
        lines_per_call_(ceil_div(memory.rows * ceil_div(memory.row_bytes, kCacheLine), calls)) {}

  HWY_INLINE void advance() {
    for (int64_t line = 0; line < lines_per_call_ && row_ < memory_.rows; ++line) {
      __builtin_prefetch(memory_.data + row_ * memory_.stride_bytes + offset_, 0, 2);
      offset_ += kCacheLine;
      if (offset_ >= memory_.row_bytes) {
        offset_ = 0;
        ++row_;
      }
    }
  }

 private:
  Prefetch memory_;
  int64_t lines_per_call_;
  int64_t row_ = 0;
  int64_t offset_ = 0;
};

// A few rows of a stay in the L1 cache while all of b streams past them.
void multiply(const TileProduct& product) {
  constexpr bool kCanPair = HWY_TARGET == HWY_AVX3;
  const auto& blocks = product.paired ? kBlocks<kCanPair> : kBlocks<false>;
  const int64_t panel_step = product.b_panel_step != 0 ? product.b_panel_step : kPanelCols;
  const int64_t panels = ceil_div(product.cols, kPanelCols);
  Prefetcher prefetcher(product.next, ceil_div(product.rows, kBlockRows) * panels);
  for (int64_t row = 0; row < product.rows; row += kBlockRows) {
    const int64_t rows = std::min<int64_t>(kBlockRows, product.rows - row);
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t col = panel * kPanelCols;
      const int64_t vectors = ceil_div(std::min(kPanelCols, product.cols - col), kLanes);
      prefetcher.advance();
      blocks[(rows - 1) * kBlockVectors + vectors - 1](
          product, product.a + row * product.a_row_step, product.b + panel * panel_step,
          product.c + row * product.c_stride + col);
    }
  }
}

constexpr TileKernels kTable = {kLanes, kPanelCols, pack<false>, pack<true>, multiply};

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

const TileKernels& tile_kernels(InstructionSet set) {
  return LOCKSTEP_CHOOSE_TABLE(TileKernels, set);
}

}  // namespace lockstep::cpu
#endif
