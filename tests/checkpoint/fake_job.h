#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoints.h"

namespace lockstep::testing {

// Runs `rank` on a thread for each rank. Returns each one's error, or an empty string.
std::vector<std::string> on_threads(int ranks, const std::function<void(World&)>& rank);

// What a FakeJob's state holds after `step` steps; `state` counts from the masters.
float fake_value(int64_t step, int state, const Parameter& parameter, int64_t index);

// A launch whose ranks are threads and whose training writes fake_value() everywhere. Its device
// holds copies back until the host waits for them. It fails the test if it loads a wrong value.
struct FakeJob {
  explicit FakeJob(const std::filesystem::path& dir);

  struct Result {
    std::string error;  // the same on every rank
    std::optional<Start> start;
    bool finished_before = false;
    std::string notes;
    std::string weights_hash;  // at the end
    std::string start_hash;    // of the starting model, if that stays frozen
  };

  Result run(int ranks, int64_t last_step) const;
  // Only loads what a replay of `step` would begin with.
  Result replay(int ranks, int64_t step) const;

  Config config;
  RunFacts facts;
  int tensor = 1;  // the ranks that split each matrix
  std::vector<int64_t> spikes;
  std::optional<int64_t> stop_at;
  bool is_always_due_by_time = false;
  bool has_room_for_copy = true;
  std::optional<int> rank_without_host_memory;
  std::function<void(int64_t step)> before_step;  // on the root, while the others wait
};

}  // namespace lockstep::testing
