#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace lockstep {

// Host memory is pinned where the device needs that for asynchronous copies.
enum class Place : uint8_t { device, host };

// A row-major matrix in memory that someone else owns. Packed tokens make every array of a decoder
// a matrix, [tokens, features]; a vector is one row. A default View stands for "none".
struct View {
  void* data = nullptr;
  DType dtype = DType::fp32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // elements from one row to the next
  Place place = Place::device;

  explicit constexpr operator bool() const { return data != nullptr; }
  constexpr int64_t size() const { return rows * cols; }
  constexpr int64_t bytes() const { return size() * size_of(dtype); }
  constexpr bool contiguous() const { return rows <= 1 || stride == cols; }

  template <typename T>
  constexpr T* as() const {
    return static_cast<T*>(data);
  }

  View row_range(int64_t first, int64_t count) const;
  View col_range(int64_t first, int64_t count) const;
  View reshaped(int64_t new_rows, int64_t new_cols) const;
  // Elements [first, first + count) of a contiguous view, as one row.
  View flat_range(int64_t first, int64_t count) const;
};

}  // namespace lockstep
