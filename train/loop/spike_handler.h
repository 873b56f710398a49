#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitor/logs/rollbacks.h"
#include "monitor/spikes/diagnosis.h"
#include "train/loop/run_context.h"
#include "train/loop/spike_detector.h"

namespace lockstep {

// What is to become of a step. The same on every rank.
struct SpikeDecision {
  bool spike = false;
  SpikeAction action = SpikeAction::log;
  JsonFields overflow;    // the evidence on a step that is not finite
  std::string stop_text;  // why the run is to stop
  Rollback rollback;      // where it is to go back to, at the latest

  bool lets_update() const { return action == SpikeAction::log; }
};

// Carries out monitor.on_spike, and reports each spike.
class SpikeHandler {
 public:
  SpikeHandler(RunContext& run, Trainer& trainer);

  // Collective. Takes up the run's rollbacks, so it comes before the data's seek.
  void restore(const std::optional<Start>& start);
  // Once the folder may be changed.
  void begin();

  // Collective, before the step's update.
  SpikeDecision decide(const ComputedStep& step);
  // Collective, with no save under way. The folder then resumes as the rollback wants.
  void roll_back(Rollback rollback);

  void add_to(Progress& progress) const;

 private:
  SpikeDecision decide_on_spike(const ComputedStep& step, const Diagnosis& diagnosis) const;
  void report(const Evidence& evidence, const Diagnosis& diagnosis, const SpikeDecision& decision);
  int64_t abandon_later_checkpoints(const Rollback& rollback) const;

  RunContext& run_;
  SpikeDetector detector_;
  std::vector<Rollback> rollbacks_;
  int64_t first_step_ = 0;  // that the run began after
};

}  // namespace lockstep
