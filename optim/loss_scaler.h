#pragma once

#include <cstdint>

#include "optim/options.h"

// fp16 gradients underflow unless the loss is scaled up, and overflow if it is scaled too far.
namespace lockstep {

struct LossScale {
  double value = 1;
  int64_t finite_steps = 0;  // since the value last changed
};

// Halves the scale after an overflow, and doubles it after growth_interval steps without one.
LossScale next_loss_scale(const LossScaleOptions& options, LossScale scale, bool overflowed);

}  // namespace lockstep
