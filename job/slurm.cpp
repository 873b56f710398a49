#include "job/slurm.h"

#include <cstdlib>
#include <optional>
#include <string>

#include "core/error.h"
#include "job/agreement.h"
#include "job/launcher_link.h"
#include "job/launcher_variables.h"

namespace lockstep {
namespace {

// The variable that says how many ranks to expect, if Slurm has set one. mpirun starts its daemons
// as a step of one task a node, so under it only the job's count means anything. MPICH's launcher
// does the same, and its ranks inherit the step's count in place of the job's too.
std::optional<LauncherSize> slurm_tasks(int ranks) {
  const bool by_open_mpi = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
  if (has_own_launcher() || (!by_open_mpi && ranks > 1 && launcher_size())) return {};
  return first_number_in(
      {by_open_mpi ? "" : "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"});
}

}  // namespace

void check_slurm_tasks(World& world) {
  // Only ranks on mpirun's own node are sure to have the job's environment, and the first is one.
  on_root(world, [&]() -> std::string {
    const std::optional<LauncherSize> tasks = slurm_tasks(world.size());
    if (!tasks || tasks->ranks == world.size()) return {};
    if (world.size() == 1) {
      refuse(
          "Slurm has {} tasks ({}), but MPI has 1 rank, so each task would train alone. Start them "
          "with `srun --mpi=pmix` (`srun --mpi=list` shows what this cluster has) or with mpirun. "
          "For one rank on purpose, use `srun --ntasks=1`",
          tasks->ranks, tasks->variable);
    }
    refuse(
        "Slurm has {} tasks ({}), but MPI has {} ranks. Start one rank for each task, or set {}={} "
        "to use only some on purpose",
        tasks->ranks, tasks->variable, world.size(), tasks->variable, world.size());
  });
}

}  // namespace lockstep
