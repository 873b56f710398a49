#include "train/skipped_steps.h"

#include <cmath>

#include "core/error.h"

namespace lockstep {

void report_skip(const StepResult& result, const Counters& counters, DType precision,
                 const Config& config, RunFolder& folder, Console& console) {
  const int64_t step = counters.step;
  if (result.skip == Skip::none) return;
  if (result.skip == Skip::no_targets) {
    folder.event(step, "no_targets");
    console.say(fmt::format("step {} is skipped: its rows have no target", step));
    return;
  }

  const std::string what = std::isfinite(result.loss) ? "gradient" : "loss";
  folder.event(step, "overflow",
               {{"not_finite", what},
                {"loss_scale", result.loss_scale},
                {"next_loss_scale", counters.loss_scale}});
  const bool scaled = precision == DType::fp16;
  console.say(
      fmt::format("step {} is skipped: its {} is not finite{}", step, what,
                  scaled ? fmt::format("; the loss scale is now {:g}", counters.loss_scale) : ""));
  if (counters.skips_in_a_row < config.train.max_skipped_steps) return;
  fail("the {} was not finite at {} steps in a row (train.max_skipped_steps){}, up to step {}; {}",
       what, counters.skips_in_a_row,
       scaled ? fmt::format(" at the minimum loss scale of {:g}", result.loss_scale) : "", step,
       scaled ? "try train.precision: bf16, or a lower optim.lr"
              : "try a lower optim.lr from an earlier checkpoint, or check the starting weights");
}

}  // namespace lockstep
