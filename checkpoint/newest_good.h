#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint_reader.h"
#include "checkpoint/run_state.h"
#include "core/text.h"
#include "job/world.h"

namespace lockstep {

struct Damage {
  std::filesystem::path checkpoint;
  std::string message;
};

struct GoodCheckpoint {
  std::unique_ptr<CheckpointReader> reader;  // null if there was no checkpoint to try
  std::vector<Damage> passed_over;
};

// Collective: tries the checkpoints at `path` (see checkpoints_at) from the newest down, until
// `use` meets no damage on any rank. Refuses if all are damaged. The world outlives the reader.
// A run's checkpoints after `latest_step` do not count.
GoodCheckpoint newest_good(const std::filesystem::path& path, World& world, const Notify& notify,
                           const std::function<void(CheckpointReader&)>& use,
                           int64_t latest_step = std::numeric_limits<int64_t>::max());

// Why run.fork_from cannot be used.
[[noreturn]] void refuse_fork_without_checkpoint(const std::filesystem::path& fork_from);

// Nothing for a run that is no fork.
std::optional<ForkPoint> read_fork_point(const std::filesystem::path& run_folder);

// Where a run with this run.fork_from would begin, reading no weights.
ForkPoint fork_point_of(const std::filesystem::path& fork_from);

}  // namespace lockstep
