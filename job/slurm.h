#pragma once

#include "job/world.h"

namespace lockstep {

// Collective. Under Slurm, refuses a world that has another number of ranks than the job has tasks:
// an srun that does not speak to MPI makes each task a world of its own.
void check_slurm_tasks(World& world);

}  // namespace lockstep
