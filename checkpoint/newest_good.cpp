#include "checkpoint/newest_good.h"

#include <sstream>

#include "checkpoint/catalog.h"
#include "checkpoint/encoding.h"
#include "job/agreement.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The root's listing, since other nodes' may be stale.
std::vector<fs::path> agreed_checkpoints(const fs::path& path, World& world) {
  std::istringstream listing(on_root(world, [&] {
    std::string names;
    for (const fs::path& checkpoint : checkpoints_at(path)) names += checkpoint.string() + '\0';
    return names;
  }));
  std::vector<fs::path> checkpoints;
  for (std::string name; std::getline(listing, name, '\0');) checkpoints.emplace_back(name);
  return checkpoints;
}

// What the first rank to meet damage says of it, or nothing.
std::string damage_in(World& world, const std::function<void()>& reading) {
  std::string mine;
  run_collectively(world, [&] {
    try {
      reading();
    } catch (const DamagedCheckpoint& damage) {
      mine = damage.what();
    }
  });
  return first_error(world, mine);
}

}  // namespace

GoodCheckpoint newest_good(const fs::path& path, World& world, const Notify& notify,
                           const std::function<void(CheckpointReader&)>& use, int64_t latest_step) {
  GoodCheckpoint found;
  std::vector<fs::path> checkpoints = agreed_checkpoints(path, world);
  std::erase_if(checkpoints, [&](const fs::path& each) { return step_of(each) > latest_step; });
  for (const fs::path& checkpoint : checkpoints) {
    std::string message = damage_in(world, [&] {
      found.reader =
          std::make_unique<CheckpointReader>(checkpoint, [&world] { world.heartbeat(); });
    });
    if (message.empty()) {
      // The manifest has a checksum of every value.
      require_same_on_all_ranks(checkpoint.string(),
                                checksum(manifest_text(found.reader->manifest())), world);
      message = damage_in(world, [&] { use(*found.reader); });
    }
    if (message.empty()) break;
    if (checkpoint == checkpoints.back()) {
      refuse("{}. {} has no good checkpoint; nothing was changed or deleted", message,
             path.string());
    }
    if (world.is_root()) notify(fmt::format("warning: {}; trying the one before", message));
    found.passed_over.push_back({checkpoint, std::move(message)});
  }
  return found;
}

void refuse_fork_without_checkpoint(const fs::path& fork_from) {
  if (!path_exists(fork_from)) refuse("run.fork_from: {} does not exist", fork_from.string());
  refuse(
      "run.fork_from: {} is neither a checkpoint nor a run folder that has one; for a Hugging Face "
      "folder use model.init_from",
      fork_from.string());
}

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
