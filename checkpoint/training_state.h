#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "optim/options.h"

namespace lockstep {

// The scalars that the engine carries from step to step; the same on every rank.
struct Counters {
  int64_t step = 0;     // steps done, skipped ones included
  int64_t updates = 0;  // steps not skipped: Adam's t
  double loss_scale = 1;
  int64_t steps_at_scale = 0;  // finite steps since the scale last changed
  int64_t skips_in_a_row = 0;

  bool operator==(const Counters&) const = default;
};

// With the loss scale as a run in this precision begins: one of another precision means nothing.
inline Counters with_first_scale(const Counters& counters, DType precision,
                                 const LossScaleOptions& scale) {
  return {counters.step, counters.updates, precision == DType::fp16 ? scale.initial : 1};
}

}  // namespace lockstep
