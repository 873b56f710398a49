#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "job/world.h"
#include "monitor/logs/recorded_steps.h"
#include "monitor/spikes/evidence.h"
#include "train/setup/planner.h"

namespace lockstep {

struct ReplayRequest {
  std::filesystem::path run;
  int64_t step = 0;
  Planner planner;
  std::optional<int64_t> before_rollback;  // from 1: the step as it was until that one undid it
  // The run's config with these KEY=VALUE on top, and then the user's.
  std::function<Config(std::vector<std::string>)> config_with;
};

struct Replayed {
  int64_t from_step = 0;
  Evidence evidence;
  RecordedStep recorded;
  std::string gradient_hash;
  std::string why_no_comparison;  // of the hashes; empty if they can be compared
  // The first step on the way, or the step itself, whose hash is not the recorded one.
  std::optional<int64_t> first_difference;
};

// Collective: redoes a run from its last checkpoint before a step, with the settings, rates and
// skips of then. It writes nothing into the run, which may be going on.
Replayed replay(const ReplayRequest& request, World& world);

std::string replay_text(const Replayed& replayed);
std::string replay_json(const Replayed& replayed);

}  // namespace lockstep
