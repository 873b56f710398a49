#include "core/view.h"

#include <cstddef>

#include "core/error.h"

namespace lockstep {
namespace {

View advanced(View view, int64_t elements) {
  view.data = view.as<std::byte>() + elements * size_of(view.dtype);
  return view;
}

void check_range(const char* what, int64_t first, int64_t count, int64_t extent) {
  require(first >= 0 && count >= 0 && first + count <= extent, "{} [{}, {}) lie outside [0, {})",
          what, first, first + count, extent);
}

}  // namespace

View View::row_range(int64_t first, int64_t count) const {
  check_range("rows", first, count, rows);
  View part = advanced(*this, first * stride);
  part.rows = count;
  return part;
}

View View::col_range(int64_t first, int64_t count) const {
  check_range("columns", first, count, cols);
  View part = advanced(*this, first);
  part.cols = count;
  return part;
}

View View::reshaped(int64_t new_rows, int64_t new_cols) const {
  require(contiguous() && new_rows * new_cols == size(),
          "cannot reshape {}x{} with stride {} to {}x{}", rows, cols, stride, new_rows, new_cols);
  return {data, dtype, new_rows, new_cols, new_cols, place};
}

View View::flat_range(int64_t first, int64_t count) const {
  return reshaped(1, size()).col_range(first, count).reshaped(1, count);
}

}  // namespace lockstep
