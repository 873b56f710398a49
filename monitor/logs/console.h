#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/clock.h"
#include "core/text.h"
#include "monitor/logs/run_folder.h"

namespace lockstep {

// "step 120/300  loss 2.3140  grad_norm 0.812  lr 2.50e-04  41,250 tokens/s  MFU 61.0%  0:42 left"
// A line that is wider than `columns` goes without the speed, and is then cut.
std::string progress_text(const StepMetrics& metrics, int64_t last_step, double seconds_left,
                          size_t columns = std::string::npos);

// What a run says on stderr. A terminal gets one progress line that is drawn again in place, and
// anything else a plain line every few seconds.
class Console {
 public:
  // Only one rank's console speaks.
  explicit Console(bool speaks);
  ~Console() { end_line(); }
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  void say(std::string_view line);
  Notify notify() {
    return [this](std::string_view line) { say(line); };
  }

  void show(const StepMetrics& metrics, int64_t last_step);
  // Leaves the progress line as it is, so that others may print.
  void end_line();

 private:
  void write(const std::string& text) const;

  bool speaks_;
  bool is_terminal_;
  bool line_is_open_ = false;
  Clock::time_point last_shown_;
  int64_t steps_seen_ = 0;              // counted, since a rollback takes the steps' numbers back
  Clock::time_point first_step_ended_;  // that one is slower than the rest
};

}  // namespace lockstep
