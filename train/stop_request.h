#pragma once

#include <optional>
#include <string>

#include "core/clock.h"
#include "parallel/world.h"

namespace lockstep {

// From here on SIGUSR1 asks for a stop, where it would have ended the process.
void catch_stop_signal();

// Decides after each step whether the job should save and stop.
class StopRequest {
 public:
  // SIGTERM and Ctrl-C ask for a stop too from here on; a second Ctrl-C ends the process.
  StopRequest(std::optional<double> max_minutes, Clock::time_point launched, World& world);

  // Collective: the reason, or nothing if no rank has one. `seconds_ahead` is what one more step
  // and a save would take.
  std::string reason(double seconds_ahead);

 private:
  std::optional<double> max_minutes_;
  Clock::time_point launched_;
  World& world_;
};

}  // namespace lockstep
