#include "core/exact_sum.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"

namespace lockstep {

double exact_total(std::span<const int64_t> bins) {
  require(std::ssize(bins) == kExactSumBins, "an exact sum has {} bins, not {}", kExactSumBins,
          bins.size());
  if (bins.back() != 0) return std::numeric_limits<double>::quiet_NaN();
  double total = 0;
  for (int exponent = 0; exponent < kExactSumBins - 1; ++exponent) {
    // Subnormals share the scale of exponent 1.
    total += std::ldexp(static_cast<double>(bins[exponent]), std::max(exponent, 1) - 150);
  }
  return total;
}

}  // namespace lockstep
