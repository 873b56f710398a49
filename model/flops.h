#pragma once

#include <cstdint>

#include "model/options.h"

namespace lockstep {

// The matmul FLOPs that the model's definition needs for a forward and a backward pass. Recompute,
// padding and masked parts of attention tiles do not count. `attention_pairs` is the number of
// (query, key) pairs that the causal document mask allows.
double training_flops(const ModelShape& shape, int64_t tokens, int64_t attention_pairs);

}  // namespace lockstep
