#pragma once

#include "train/console.h"
#include "train/run_folder.h"
#include "train/trainer.h"

namespace lockstep {

// Logs the step that `counters` have just counted, if it was skipped. Throws, with the reason, once
// train.max_skipped_steps in a row were not finite.
void report_skip(const StepResult& result, const Counters& counters, DType precision,
                 const Config& config, RunFolder& folder, Console& console);

}  // namespace lockstep
