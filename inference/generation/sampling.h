#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

// Applied in this order, as in transformers.
struct SamplingOptions {
  double temperature = 1;  // 0: always the likeliest token
  int64_t top_k = 0;       // keep the k likeliest; 0 for all
  double top_p = 1;        // keep the fewest likeliest whose probabilities reach this sum
};

// The token that 64 random bits choose. Among equal logits the lower id counts as likelier. Throws
// if the logits give no distribution.
int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, uint64_t bits);

}  // namespace lockstep
