#pragma once

#include <cstdint>

#include "train/setup/placement.h"

namespace lockstep {

// What a launch asks of the planner. That dry-runs the trainer, so plan/ lies above train/ and is
// handed in: see launch_planner(). Both calls are collective, before the model takes any memory.
struct Planner {
  // The config with its `auto` keys resolved, the same on every rank.
  Config (*choose)(const Config&, const Placement&, World&) = nullptr;
  // Refuses a run that cannot fit. Returns the host memory that this rank's tensors may take.
  int64_t (*require_fit)(const Config&, const Placement&, World&) = nullptr;
};

}  // namespace lockstep
