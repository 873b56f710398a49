#include "config/keys/row_ranges.h"

#include <fmt/format.h>

namespace lockstep {
namespace {

RowRange read_row_range(const Setting& setting) {
  constexpr uint64_t kLastRow = uint64_t{1} << 53;
  const std::vector<Setting> ends = setting.items();
  if (ends.empty() || ends.size() > 2) {
    setting.refuse_because("takes rows' numbers and ranges [first, last], like [7, [1200, 1207]]");
  }
  const RowRange range{static_cast<int64_t>(ends.front().whole_number(0, kLastRow)),
                       static_cast<int64_t>(ends.back().whole_number(0, kLastRow))};
  if (range.last < range.first) {
    setting.refuse_because(fmt::format("has the range [{}, {}], which ends before it begins",
                                       range.first, range.last));
  }
  return range;
}

}  // namespace

ValueKind<RowRanges> row_ranges() {
  const auto read = [](const Setting& setting) {
    RowRanges ranges;
    for (const Setting& item : setting.items()) ranges.push_back(read_row_range(item));
    return SkippedRows(ranges).ranges();
  };
  const auto write = [](const RowRanges& ranges) {
    std::string list;
    for (const auto& [first, last] : ranges) {
      list += fmt::format("{}[{}, {}]", list.empty() ? "" : ", ", first, last);
    }
    return '[' + list + ']';
  };
  return {read, write};
}

}  // namespace lockstep
