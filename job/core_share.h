#pragma once

#include "core/text.h"
#include "job/world.h"

namespace lockstep {

// Collective: how many threads this rank should run. That is OMP_NUM_THREADS if it is set, else the
// physical cores that the rank may use, divided among the ranks that may use them too, within the
// container's quota. Tells `notify` if mpirun has pinned a rank to one core while others idle.
int share_of_cores(World& world, const Notify& notify);

}  // namespace lockstep
