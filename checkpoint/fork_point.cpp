#include "checkpoint/fork_point.h"

#include "checkpoint/newest_good.h"

namespace lockstep {

std::optional<ForkPoint> read_fork_point(const std::filesystem::path& run_folder) {
  return has_identity(run_folder) ? read_identity(run_folder).fork : std::nullopt;
}

ForkPoint fork_point_of(const std::filesystem::path& fork_from) {
  const auto alone = make_single_world();
  const GoodCheckpoint parent = newest_good(
      fork_from, *alone, [](std::string_view) {},
      [](CheckpointReader& reader) { reader.verify_sizes(); });
  if (!parent.reader) refuse_fork_without_checkpoint(fork_from);
  const Progress& progress = parent.reader->manifest().progress;
  return {progress.counters.step, progress.data_position};
}

}  // namespace lockstep
