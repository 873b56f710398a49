#pragma once

#include <cstdint>
#include <span>

// A sum of floats that no order of addition can change: one integer bin for each exponent holds the
// sum of the signed significands. Bins from threads, shards and ranks simply add up. They have room
// for 2^39 terms.
namespace lockstep {

constexpr int64_t kExactSumBins = 256;

struct ExactTerm {
  uint32_t bin;
  int64_t amount;
};

// The last bin counts infinities and NaNs.
constexpr ExactTerm exact_term(uint32_t float_bits) {
  const uint32_t exponent = (float_bits >> 23) & 0xFF;
  if (exponent == 0xFF) return {exponent, 1};
  const int64_t significand = (float_bits & 0x7FFFFF) | (exponent != 0 ? 0x800000 : 0);
  return {exponent, (float_bits >> 31) != 0 ? -significand : significand};
}

// NaN if any term was not finite.
double exact_total(std::span<const int64_t> bins);

}  // namespace lockstep
