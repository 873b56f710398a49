#include "train/loop/divergence_check.h"

#include <fmt/format.h>

#include <utility>

namespace lockstep {
namespace {

// AdamW moves a weight by about the rate. Below this, one update does not make a sound model
// overflow, and the step that would show it is saved.
constexpr double kHarmlessUpdate = 0.05;

bool is_finite(const StepResult& result) {
  return result.skip == Skip::none || result.routine_overflow;
}

}  // namespace

void DivergenceCheck::note(ComputedStep step) {
  if (step.result.skip == Skip::no_targets) return;
  if (!is_finite(step.result)) {
    ++not_finite_since_;
    return;
  }
  not_finite_since_ = 0;
  last_finite_ = std::move(step);
}

std::optional<std::string> DivergenceCheck::find_fault(Trainer& trainer) const {
  bool diverged = not_finite_since_ > (last_finite_ ? 1 : 0);
  // One bad step may be the fault of its rows. Rows that had a good one tell.
  if (!diverged && last_finite_ &&
      (not_finite_since_ > 0 || last_finite_->lr * (1 + weight_decay_) > kHarmlessUpdate)) {
    diverged = !is_finite(trainer.compute(last_finite_->loaded.batch));
  }
  if (!diverged) return {};
  return fmt::format(
      "the run has diverged: the loss or its gradient is not finite {}, so no model is written. "
      "Try a lower "
      "optim.lr, or train.precision: bf16 in place of fp16, in another run.dir or from an earlier "
      "checkpoint",
      last_finite_ ? fmt::format("after step {}", last_finite_->number)
                   : "at any step of this launch");
}

}  // namespace lockstep
