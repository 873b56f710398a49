#pragma once

#include <optional>
#include <string>

#include "train/loop/run_context.h"
#include "train/step/trainer.h"

// Steps that cannot update the weights. `counters` have just counted the step.
namespace lockstep {

// `evidence` goes into the event of a step that is not finite.
void report_skip(const StepResult& result, const Counters& counters, const JsonFields& evidence,
                 RunContext& run);

// Why the run must end, once train.max_skipped_steps in a row were not finite.
std::optional<std::string> too_many_skips(const StepResult& result, const Counters& counters,
                                          const RunContext& run);

// Why a run that has taken its last step has no result, if every step was skipped.
std::optional<std::string> nothing_learnt(const Counters& counters, const RunContext& run);

}  // namespace lockstep
