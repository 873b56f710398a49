#include "train/loop/skipped_steps.h"

#include <fmt/format.h>

#include <cmath>

namespace lockstep {
namespace {

std::string what_overflowed(const StepResult& result) {
  return std::isfinite(result.loss) ? "gradient" : "loss";
}

}  // namespace

void report_skip(const StepResult& result, const Counters& counters, const JsonFields& evidence,
                 RunContext& run) {
  const int64_t step = counters.step;
  if (result.skip == Skip::none) return;
  if (result.skip == Skip::no_targets) {
    run.folder.event(step, "no_targets");
    run.console.say(fmt::format("step {} is skipped: its rows have no target", step));
    return;
  }
  run.folder.event(step, "overflow",
                   joined({{"not_finite", what_overflowed(result)},
                           {"loss_scale", result.loss_scale},
                           {"next_loss_scale", counters.loss_scale}},
                          evidence));
  const bool scaled = run.placement.precision == DType::fp16;
  run.console.say(
      fmt::format("step {} is skipped: its {} is not finite{}", step, what_overflowed(result),
                  scaled ? fmt::format("; the loss scale is now {:g}", counters.loss_scale) : ""));
}

std::optional<std::string> too_many_skips(const StepResult& result, const Counters& counters,
                                          const RunContext& run) {
  if (result.skip != Skip::not_finite) return {};
  if (counters.skips_in_a_row < run.config.train.max_skipped_steps) return {};
  const bool scaled = run.placement.precision == DType::fp16;
  return fmt::format(
      "the {} was not finite at {} steps in a row (train.max_skipped_steps){}, up to step {}; {}",
      what_overflowed(result), counters.skips_in_a_row,
      scaled ? fmt::format(" at the minimum loss scale of {:g}", result.loss_scale) : "",
      counters.step,
      scaled ? "try train.precision: bf16, or a lower optim.lr"
             : "try a lower optim.lr from an earlier checkpoint, or check the starting weights");
}

std::optional<std::string> nothing_learnt(const Counters& counters, const RunContext& run) {
  if (counters.updates > 0) return {};
  const bool scale_fell = run.placement.precision == DType::fp16 &&
                          counters.loss_scale < run.config.optim.loss_scale.initial;
  return fmt::format(
      "every step was skipped, so the weights are as they began and no model is written; {}",
      scale_fell ? "train for longer, or lower optim.loss_scale.initial" : "events.jsonl says why");
}

}  // namespace lockstep
