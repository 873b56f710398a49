#include "optim/loss_scaler.h"

#include <algorithm>

namespace lockstep {

LossScale next_loss_scale(const LossScaleOptions& options, LossScale scale, bool overflowed) {
  // Gradients of zero never overflow, and the scale must stay a finite float.
  constexpr double kCeiling = 0x1p64;
  if (overflowed) return {std::max(scale.value / 2, options.min), 0};
  if (scale.finite_steps + 1 < options.growth_interval)
    return {scale.value, scale.finite_steps + 1};
  return {scale.value < kCeiling ? scale.value * 2 : scale.value, 0};
}

}  // namespace lockstep
