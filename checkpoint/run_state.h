#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/training_state.h"
#include "core/dtype.h"
#include "model_io/config_json.h"

namespace lockstep {

// What a launch learns of its run beyond the config. The same on every rank.
struct RunFacts {
  DType precision = DType::fp32;  // the one in use, where the config says auto
  TokenFacts tokens;  // with no end id: the ids are those of the model that the run starts from
  std::vector<std::string> data_fingerprints;  // of each training source's content
  std::string teacher;                         // a fingerprint of its weights, if there is one
};

// How far a run has come. With the masters and the optimizer's states, this is all of its state.
struct Progress {
  Counters counters;
  std::string data_position;  // JSON, after counters.step steps
  std::string monitor;        // JSON: the spike monitor's state; empty if there is none
  // The newest whole checkpoint before each of these steps is not pruned.
  std::vector<int64_t> spike_steps;
};

// The progress that a launch has loaded.
struct Start : Progress {
  bool forked = false;  // the position is the parent's: for DataLoader::fork, not seek
  // Where train.epochs ends the run, if that is known without packing the rest of its rows.
  std::optional<int64_t> last_step;
};

// Where a fork left its parent.
struct ForkPoint {
  int64_t step = 0;           // the fork's first step is the next one
  std::string data_position;  // the parent's, as JSON
};

// Where a launch is going.
struct RunPlan {
  int64_t last_step = 0;
  std::function<double(int64_t step)> lr_at;  // also asked for the step after the last
  // Collective: whether every node can hold its ranks' copies of the state, this rank's of `bytes`.
  std::function<bool(int64_t bytes)> has_room_for_copy = [](int64_t) { return true; };
};

}  // namespace lockstep
