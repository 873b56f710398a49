#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/run_state.h"

namespace lockstep {

// Nothing for a run that is no fork.
std::optional<ForkPoint> read_fork_point(const std::filesystem::path& run_folder);

// Where a run with this run.fork_from would begin, reading no weights.
ForkPoint fork_point_of(const std::filesystem::path& fork_from);

}  // namespace lockstep
