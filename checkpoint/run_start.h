#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/newest_good.h"
#include "checkpoint/resume_policy.h"
#include "core/text.h"
#include "monitor/logs/run_folder.h"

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
  // LoRA's base and DPO's reference; null for a run that has neither. The world outlives it.
  std::unique_ptr<WeightSource> starting_model;
};

// Collective: see Checkpoints::load.
RunStart find_start(const RunFolder& folder, const Config& config, const RunFacts& facts,
                    const StateShards& to_fill, World& world, Device& device, const Notify& notify);

// Collective, and only reads: fills the shards from the newest good checkpoint before `step` of the
// run in config.run.dir, or else as the run began: from the checkpoint that it was forked from
// (not `resumed`), or with no `progress`, the masters alone, drawn or read. Refuses if those
// weights are no longer to be had.
RunStart load_for_replay(const Config& config, DType precision, int64_t step,
                         const StateShards& to_fill, World& world, Device& device,
                         const Notify& notify);

// Says where a launch begins and what it changes, and logs that as events. The folder has begun.
void report_start(const RunStart& start, const RunPlan& plan, int64_t repeated_steps, int ranks,
                  RunFolder& folder, const Notify& notify);

}  // namespace lockstep
