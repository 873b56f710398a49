#pragma once

#include "plan/choices.h"
#include "plan/memory_check.h"
#include "train/setup/planner.h"

namespace lockstep {

// For train() and replay().
inline Planner launch_planner() { return {resolve_auto_keys, require_memory_fit}; }

}  // namespace lockstep
