#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

// Rows are numbered from 0 as they are drawn, those that are left out included.
struct RowRange {
  int64_t first = 0;
  int64_t last = 0;  // inclusive

  auto operator<=>(const RowRange&) const = default;
};

using RowRanges = std::vector<RowRange>;

// The rows that a run does not train on.
class SkippedRows {
 public:
  // The ranges may overlap, and come in any order. Refuses more rows than can be drawn and dropped
  // in about a minute.
  explicit SkippedRows(RowRanges ranges = {});

  const RowRanges& ranges() const { return ranges_; }
  bool contains(int64_t row) const;
  // How many rows it takes to draw `used` that are not left out.
  int64_t drawn_for(int64_t used) const;

 private:
  RowRanges ranges_;  // apart, and in order
};

}  // namespace lockstep
