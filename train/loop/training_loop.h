#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "checkpoint/checkpoints.h"
#include "train/loop/divergence_check.h"
#include "train/loop/run_context.h"
#include "train/loop/spike_handler.h"
#include "train/loop/step_meter.h"
#include "train/loop/stop_request.h"

namespace lockstep {

// Why the training loop ended. The same on every rank.
struct ExitReason {
  enum Kind : uint8_t { finished, stopped, rolled_back, failed };
  Kind kind = finished;
  std::string reason;  // of a failure
};

// Trains from where the run's folder stands until the last step, a stop or a rollback. To go on
// after a rollback is to make another. Every method is collective.
class TrainingLoop {
 public:
  // Loads the teacher, if there is one.
  explicit TrainingLoop(RunContext& run);

  // Loads or makes the model. False if the run was finished before, and then its exports are
  // whole.
  bool begin();
  // `after_step` is called on every rank, once the step is logged.
  ExitReason run(const StopRequest& stop,
                 const std::function<void(const StepMetrics&)>& after_step);

  int64_t step() const { return trainer_.counters().step; }
  int64_t last_step() const { return last_step_; }
  Trainer& trainer() { return trainer_; }

 private:
  bool load_and_prepare();
  ExitReason take_steps(const StopRequest& stop,
                        const std::function<void(const StepMetrics&)>& after_step);
  void before_first_step();
  ComputedStep compute_next();
  StepMetrics record(const ComputedStep& computed, const SpikeDecision& decision);
  void validate_into(StepMetrics& metrics);
  Requests requests(const StopRequest& stop, double step_seconds) const;
  ExitReason roll_back(const Rollback& rollback);
  ExitReason save_and_stop(const std::string& reason);
  ExitReason stop_at_spike(const std::string& text);
  ExitReason leave_moved_folder(const std::string& place);
  ExitReason give_up(const std::string& reason);
  ExitReason finish();
  void save_last();

  Progress progress() const;
  double lr_at(int64_t step) const;
  bool validates_at(int64_t step) const;
  std::string validation_fingerprint() const;
  double seconds_to_stop() const;

  RunContext& run_;
  Trainer trainer_;
  Checkpoints checkpoints_;
  SpikeHandler spikes_;
  StepMeter meter_;
  DivergenceCheck divergence_;
  bool is_at_start_ = false;  // of the whole run
  std::string position_;
  int64_t last_step_ = 0;
  double validation_seconds_ = 0;
};

}  // namespace lockstep
