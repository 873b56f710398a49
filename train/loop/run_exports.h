#pragma once

#include <cstdint>

#include "train/loop/run_context.h"

// A run's model/ and adapter/. All are collective.
namespace lockstep {

// Writes them from that step's checkpoint, so that no rank ever holds the whole model.
void export_final_model(const RunFolder& folder, int64_t step, World& world);
// The same, having set aside what is left of damaged ones.
void write_exports(RunContext& run, int64_t step);

// For a run that was finished before: says so, or writes them again if they are not whole.
void revisit_finished_run(RunContext& run);

}  // namespace lockstep
