#pragma once

#include <cstdint>
#include <vector>

#include "core/json.h"

namespace lockstep {

// What one layer's router did with all the tokens of a step.
struct RouterLoad {
  int64_t layer = 0;
  std::vector<int64_t> tokens;  // by expert
  double entropy = 0;           // of a token's probabilities, in nats; the mean over the step
};

// Of the sparse layers, in order. Empty for a dense model.
using ExpertLoad = std::vector<RouterLoad>;

// The fields of a step in metrics.jsonl. A large model's table of loads would dwarf the rest of the
// line, so it is there only at some steps, and at the last.
JsonFields expert_load_fields(const ExpertLoad& load, int64_t step, int64_t last_step);

}  // namespace lockstep
