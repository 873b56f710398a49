#include "kernels/cpu/fp8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "core/half.h"
#include "kernels/fp8_scale.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kFp8TileSide = 64;

using Fp8Codes = std::array<uint8_t, 1 << 16>;

// The code of every bf16 value. Such a value divided by a power of two is one still.
template <DType kFormat>
const Fp8Codes& codes_of_bf16() {
  static const Fp8Codes codes = [] {
    Fp8Codes all{};
    for (size_t bits = 0; bits < all.size(); ++bits) all[bits] = to_fp8(kFormat, from_bf16(bits));
    return all;
  }();
  return codes;
}

View bf16_matrix_in(Scratch& memory, int64_t rows, int64_t cols) {
  return {memory.floats(ceil_div(rows * cols, 2)), DType::bf16, rows, cols, cols};
}

// `rows` may reach past the matrix, into the transpose's padding.
void cast_tile(const View& wide, const Fp8Cast& args, const Fp8Codes& codes, Range rows,
               Range cols) {
  const float inverse_scale = 1 / *args.scale.as<float>();
  uint8_t tile[kFp8TileSide][kFp8TileSide] = {};
  for (int64_t row = rows.first; row < std::min(rows.end, wide.rows); ++row) {
    const auto* from = block_of(wide, {row, row + 1}, cols).as<uint16_t>();
    uint8_t* line = tile[row - rows.first];
    for (int64_t i = 0; i < cols.size(); ++i) {
      const float scaled = std::bit_cast<float>(uint32_t{from[i]} << 16) * inverse_scale;
      line[i] = codes[std::bit_cast<uint32_t>(scaled) >> 16];
    }
    if (args.values)
      std::memcpy(block_of(args.values, {row, row + 1}, cols).data, line, cols.size());
  }
  if (!args.transposed) return;
  for (int64_t col = cols.first; col < cols.end; ++col) {
    auto* to = block_of(args.transposed, {col, col + 1}, rows).as<uint8_t>();
    for (int64_t i = 0; i < rows.size(); ++i) to[i] = tile[i][col - cols.first];
  }
}

}  // namespace

void Fp8Emulation::cast(const Fp8Cast& args) {
  const View wide = source_values(args);
  *args.scale.as<float>() = shared_fp8_scale(args, largest_magnitude(wide));
  if (args.guess) *args.guess.as<float>() = *args.scale.as<float>();
  if (!args.values && !args.transposed) return;

  const Fp8Codes& codes =
      args.format == DType::e4m3 ? codes_of_bf16<DType::e4m3>() : codes_of_bf16<DType::e5m2>();
  const Range rows{0, round_up(wide.rows, kFp8Multiple)};
  const Range cols{0, wide.cols};
  workers_.split(ceil_div(rows.end, kFp8TileSide), kFp8TileSide * wide.cols, [&](Range bands) {
    for (int64_t band = bands.first; band < bands.end; ++band) {
      for (int64_t col = 0; col < cols.end; col += kFp8TileSide) {
        cast_tile(wide, args, codes, rows.piece(band * kFp8TileSide, kFp8TileSide),
                  cols.piece(col, kFp8TileSide));
      }
    }
  });
}

Matmul Fp8Emulation::widened(const Matmul& args) {
  Matmul wide = args;
  wide.a = widened(args.a, args.a_scale, first_);
  wide.b = widened(args.b, args.b_scale, second_);
  wide.a_scale = wide.b_scale = {};
  return wide;
}

View Fp8Emulation::source_values(const Fp8Cast& args) {
  if (args.source == Fp8Source::plain) return args.x;
  const View made = bf16_matrix_in(first_, args.x.rows, args.cols());
  if (args.source == Fp8Source::swiglu) {
    kernels_.swiglu_forward(args.x, made);
  } else {
    kernels_.swiglu_backward(args.x, args.dy, made);
  }
  return made;
}

// By their bits, among which NaN is the largest.
float Fp8Emulation::largest_magnitude(const View& values) const {
  std::vector<int16_t> by_row(values.rows);
  workers_.split(values.rows, values.cols, [&](Range rows) {
    for (int64_t row = rows.first; row < rows.end; ++row) {
      const auto* bits = whole_row(values, row).as<uint16_t>();
      int16_t largest = 0;
      for (int64_t i = 0; i < values.cols; ++i) {
        largest = std::max(largest, static_cast<int16_t>(bits[i] & 0x7FFF));
      }
      by_row[row] = largest;
    }
  });
  return from_bf16(std::ranges::max(by_row));
}

View Fp8Emulation::widened(const View& operand, const View& scale, Scratch& memory) const {
  std::array<uint16_t, 256> values{};
  for (size_t code = 0; code < values.size(); ++code) {
    values[code] = to_bf16(from_fp8(operand.dtype, code) * *scale.as<float>());
  }
  const View wide = bf16_matrix_in(memory, operand.rows, operand.cols);
  workers_.split(wide.rows, wide.cols, [&](Range rows) {
    for (int64_t row = rows.first; row < rows.end; ++row) {
      const auto* codes = whole_row(operand, row).as<uint8_t>();
      auto* to = whole_row(wide, row).as<uint16_t>();
      for (int64_t i = 0; i < wide.cols; ++i) to[i] = values[codes[i]];
    }
  });
  return wide;
}

}  // namespace lockstep::cpu
