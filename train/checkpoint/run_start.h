#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "train/checkpoint/newest_good.h"
#include "train/checkpoint/resume_policy.h"
#include "train/run_folder.h"

namespace lockstep {

// What a launch finds, before it changes anything.
struct RunStart {
  RunIdentity identity;              // whole on the root, which alone writes it
  TokenFacts tokens;                 // for the checkpoints to come
  std::optional<Progress> progress;  // none: from the start
  std::filesystem::path checkpoint;  // the one that was loaded
  bool resumed = false;              // from the run's own checkpoint
  ScheduleState schedule;            // that checkpoint's
  std::vector<Change> changes;
  std::vector<Damage> damaged;  // of the run's own
};

// Collective: see Checkpoints::load.
RunStart find_start(const RunFolder& folder, const Config& config, const RunFacts& facts,
                    const StatePieces& to_fill, World& world, Device& device, const Notify& notify);

}  // namespace lockstep
