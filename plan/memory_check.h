#pragma once

#include <cstdint>

#include "train/setup/placement.h"

namespace lockstep {

// Collective. Refuses a run whose tensors exceed all the memory that its GPU or its node has,
// before any is taken. What other programs hold just now is not counted, nor is the copy for
// saving, which a run can do without. Returns the host memory that this rank's tensors may take.
int64_t require_memory_fit(const Config& config, const Placement& placement, World& world);

}  // namespace lockstep
