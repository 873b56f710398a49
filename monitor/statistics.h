#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace lockstep {

// Of finite values; NaN if there are none.
inline double median_of(std::vector<double> values) {
  if (values.empty()) return NAN;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  if (values.size() % 2 == 1) return *middle;
  return (*middle + *std::max_element(values.begin(), middle)) / 2;
}

// Orders figures from the worst down, with those that are not finite first.
inline double badness(double value) { return std::isfinite(value) ? value : INFINITY; }

}  // namespace lockstep
