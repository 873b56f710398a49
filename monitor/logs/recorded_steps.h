#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "monitor/logs/rollbacks.h"

namespace lockstep {

// What a run wrote down about a step.
struct RecordedStep {
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  bool skipped = false;
  bool spike = false;
  std::string gradient_hash;  // empty if there is none
};
using RecordedSteps = std::map<int64_t, RecordedStep>;

// Those of metrics.jsonl in [first, last]. The run may be going on.
RecordedSteps read_recorded_steps(const std::filesystem::path& run_folder, int64_t first,
                                  int64_t last);

// The same up to the spike of the last of `rollbacks`, as they were until it undid them.
RecordedSteps read_undone_steps(const std::filesystem::path& run_folder, int64_t first,
                                std::span<const Rollback> rollbacks);

}  // namespace lockstep
