#pragma once

#include <chrono>

#include "core/clock.h"

namespace lockstep {

// From here on processor time is no sign of life: a thread that waits for a hung GPU spins.
void distrust_processor_time();

// How long this process has done nothing: no note_progress(), and next to no computing.
class Activity {
 public:
  using Seconds = std::chrono::duration<double>;

  // To be called several times a second, and returns the time since the last call. That leaves out
  // most of any long gap, in which the process was suspended. `has_waited` says that it has
  // polled for another rank meanwhile, which is no computing.
  Seconds sample(bool has_waited);
  Seconds idle_time() const { return idle_; }

 private:
  Clock::time_point sampled_ = Clock::now();
  Seconds processor_time_{0};
  Seconds idle_{0};
};

}  // namespace lockstep
