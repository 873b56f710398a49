#pragma once

#include <algorithm>
#include <limits>

#include "config/config.h"

namespace lockstep {

// Keeps saving under 2% of the time, with room for a save that is slower than the last.
constexpr double kTimesTheCost = 60;

// The longest time between two saves, if the last made training stand still for `held_seconds`.
inline double seconds_between_saves(const CheckpointOptions& options, double held_seconds) {
  constexpr double kUsualSeconds = 600;
  if (!options.every_minutes) return std::max(kUsualSeconds, kTimesTheCost * held_seconds);
  if (*options.every_minutes == 0) return std::numeric_limits<double>::infinity();
  return 60 * *options.every_minutes;
}

// A save in the background gets its name only after the next step, so a crash in that step loses
// it. `save_seconds` is 0 if no save has been timed.
inline bool is_worth_waiting_for(double save_seconds, double step_seconds) {
  constexpr double kUntimedSaveSeconds = 1;
  return kTimesTheCost * (save_seconds > 0 ? save_seconds : kUntimedSaveSeconds) < step_seconds;
}

}  // namespace lockstep
