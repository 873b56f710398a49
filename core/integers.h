#pragma once

#include <cstdint>
#include <utility>

#include "core/error.h"

namespace lockstep {

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// For libraries that take narrower sizes than ours.
template <typename To, typename From>
To narrow(From value) {
  require(std::in_range<To>(value), "{} does not fit in {} bits", value, 8 * sizeof(To));
  return static_cast<To>(value);
}

}  // namespace lockstep
