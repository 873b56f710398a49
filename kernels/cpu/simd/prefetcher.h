#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/integers.h"
#include "core/view.h"

namespace lockstep::cpu {

// Deals out the cache lines of some views, a few at a time.
class Prefetcher {
 public:
  static constexpr int64_t kMostLines = 128;

  explicit Prefetcher(std::span<const View> views) : next_(views.data()) {
    for (const View& view : views) left_ += view.rows * lines_in_row(view);
  }

  int64_t left() const { return left_; }

  // Valid until the next call.
  std::span<const void* const> take(int64_t most) {
    const int64_t count = std::min({most, left_, kMostLines});
    left_ -= count;
    Cursor at = cursor_;
    for (int64_t i = 0; i < count;) {
      while (at.rows_left == 0) at = start_of(*next_++);
      const int64_t end = std::min(count, i + (at.row_bytes - at.offset) / kCacheLine);
      for (; i < end; ++i, at.offset += kCacheLine) lines_[i] = at.row + at.offset;
      if (at.offset < at.row_bytes) break;
      at.offset = 0;
      at.row += at.row_step;
      --at.rows_left;
    }
    cursor_ = at;
    return {lines_.data(), static_cast<size_t>(count)};
  }

 private:
  static constexpr int64_t kCacheLine = 64;

  struct Cursor {
    const std::byte* row = nullptr;
    int64_t row_step = 0;
    int64_t row_bytes = 0;
    int64_t rows_left = 0;
    int64_t offset = 0;
  };

  // Exact if every row starts where the first does in its line.
  static int64_t lines_in_row(const View& view) {
    const auto lead = reinterpret_cast<intptr_t>(view.data) % kCacheLine;
    return view.cols == 0 ? 0 : ceil_div(lead + view.cols * size_of(view.dtype), kCacheLine);
  }

  static Cursor start_of(const View& view) {
    return {view.as<std::byte>(), view.stride * size_of(view.dtype),
            lines_in_row(view) * kCacheLine, view.cols > 0 ? view.rows : 0};
  }

  const View* next_;
  Cursor cursor_;
  int64_t left_ = 0;
  std::array<const void*, kMostLines> lines_;
};

}  // namespace lockstep::cpu
