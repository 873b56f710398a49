#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/clock.h"
#include "job/world.h"
#include "train/setup/planner.h"

namespace lockstep {

enum class Outcome : uint8_t { finished, stopped };

// Called on every rank after each step, with the step's line of metrics.jsonl. If it returns true
// on any, the run saves and stops.
using StepListener = std::function<bool(const std::string& metrics_line)>;

// Collective: trains from the start, or from the run's newest good checkpoint. `launched` is when
// the process began, which train.max_minutes counts from. Bad input throws; a failure
// once the run is under way ends the job through World::abort.
Outcome train(const Config& config, const Planner& planner, World& world,
              Clock::time_point launched, const StepListener& on_step = {});

}  // namespace lockstep
