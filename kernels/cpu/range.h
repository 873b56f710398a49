#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/view.h"

namespace lockstep::cpu {

struct Range {
  int64_t first = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - first; }
  // At most `limit` indices from `start` on.
  constexpr Range piece(int64_t start, int64_t limit) const {
    return {start, std::min(start + limit, end)};
  }
};

// View::row_range and col_range at once, without their checks: for inner loops.
inline View block_of(const View& view, Range rows, Range cols) {
  const int64_t offset = (rows.first * view.stride + cols.first) * size_of(view.dtype);
  return {view.as<std::byte>() + offset, view.dtype, rows.size(), cols.size(), view.stride};
}

inline View whole_row(const View& view, int64_t row) {
  return block_of(view, {row, row + 1}, {0, view.cols});
}

// Some of a matmul's operand, whose rows or columns run along the depth.
inline View operand_block(const View& operand, bool rows_are_depth, Range across, Range depth) {
  return rows_are_depth ? block_of(operand, depth, across) : block_of(operand, across, depth);
}

constexpr View float_view(float* data, int64_t rows, int64_t cols, int64_t stride) {
  return {data, DType::fp32, rows, cols, stride};
}

}  // namespace lockstep::cpu
