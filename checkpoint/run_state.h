#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "model_io/config_json.h"
#include "optim/options.h"

namespace lockstep {

// The scalars that the engine carries from step to step; the same on every rank.
struct Counters {
  int64_t step = 0;     // steps done, skipped ones included
  int64_t updates = 0;  // steps not skipped: Adam's t
  double loss_scale = 1;
  int64_t steps_at_scale = 0;  // finite steps since the scale last changed
  int64_t skips_in_a_row = 0;

  bool operator==(const Counters&) const = default;
};

// With the loss scale as a run in this precision begins: one of another precision means nothing.
inline Counters with_first_scale(const Counters& counters, DType precision,
                                 const LossScaleOptions& scale) {
  return {counters.step, counters.updates, precision == DType::fp16 ? scale.initial : 1};
}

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
