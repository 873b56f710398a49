#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "train/loop/computed_step.h"
#include "train/step/trainer.h"

namespace lockstep {

// Keeps a run from ending well on weights that give no finite loss or gradient.
// train.max_skipped_steps cannot: the run may end first, and no step ever tries the last update.
class DivergenceCheck {
 public:
  explicit DivergenceCheck(double weight_decay) : weight_decay_(weight_decay) {}

  // Keeps the step's rows if it was finite.
  void note(ComputedStep step);
  // Collective, after the last step: why the weights are no result. It may compute one more step,
  // which changes no weight.
  std::optional<std::string> find_fault(Trainer& trainer) const;

 private:
  double weight_decay_;
  std::optional<ComputedStep> last_finite_;
  int64_t not_finite_since_ = 0;  // a count of steps
};

}  // namespace lockstep
