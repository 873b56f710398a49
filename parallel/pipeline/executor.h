#pragma once

#include <cstdint>
#include <functional>

#include "autograd/tape.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/zero/sharded_units.h"

namespace lockstep {

// One turn of gradient accumulation on this rank. In micro-step s, data rank k has the step's
// micro-batch s * ranks + k, if there is one. Each context rank's part counts as one.
struct MicroStep {
  TapeContext context;
  std::function<Function(size_t unit)> function;
  // The shape of what this rank passes to the next stage, and gets from the one before.
  int64_t activation_rows = 0;
  int64_t activation_cols = 0;
  // Called before its first backward op, and once its last op is on the stream. Both may be empty.
  std::function<void()> before_backward;
  std::function<void()> end;
};

// Called once for each micro-step, in order, before its first op.
using BeginMicroStep = std::function<MicroStep(int64_t micro_step, bool has_micro_batch)>;

// Collective: gives the device this rank's forward and backward passes of a step, and the sends and
// receives between them. Without a pipeline that is one micro-batch after another.
void run_pipeline_schedule(ShardedUnits& units, PipelineShape shape, int64_t micro_batches,
                           bool with_backward, const BeginMicroStep& begin);

}  // namespace lockstep
