#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

// Where a fork left its parent.
struct ForkPoint {
  int64_t step = 0;           // the fork's first step is the next one
  std::string data_position;  // the parent's, as JSON
};

// Nothing for a run that is no fork.
std::optional<ForkPoint> read_fork_point(const std::filesystem::path& run_folder);

// Where a run with this run.fork_from would begin, reading no weights.
ForkPoint fork_point_of(const std::filesystem::path& fork_from);

}  // namespace lockstep
