#pragma once

#include "plan/choices.h"
#include "plan/refusal.h"
#include "train/setup/planner.h"

namespace lockstep {

// For train() and replay().
inline Planner launch_planner() { return {with_choices_made, refuse_what_cannot_fit}; }

}  // namespace lockstep
