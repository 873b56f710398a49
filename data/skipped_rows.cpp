#include "data/skipped_rows.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace lockstep {

SkippedRows::SkippedRows(RowRanges ranges) {
  constexpr int64_t kMostRows = 100'000'000;
  std::ranges::sort(ranges);
  for (const RowRange& range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1) {
      ranges_.push_back(range);
    } else {
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    }
  }
  int64_t rows = 0;
  for (const auto& [first, last] : ranges_) rows += last - first + 1;
  if (rows > kMostRows) {
    refuse("data.leave_out_rows names {} rows; the limit is {}", format_count(rows),
           format_count(kMostRows));
  }
}

bool SkippedRows::contains(int64_t row) const {
  const auto range = std::ranges::lower_bound(ranges_, row, {}, &RowRange::last);
  return range != ranges_.end() && range->first <= row;
}

int64_t SkippedRows::drawn_for(int64_t used) const {
  int64_t drawn = used;
  for (const auto& [first, last] : ranges_) {
    if (first < drawn) drawn += last - first + 1;
  }
  return drawn;
}

}  // namespace lockstep
