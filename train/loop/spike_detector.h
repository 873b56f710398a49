#pragma once

#include <string>
#include <vector>

#include "checkpoint/run_state.h"
#include "monitor/spikes/evidence.h"
#include "train/loop/computed_step.h"

namespace lockstep {

// Compares each step with the recent past, and gathers the evidence on one that stands out. It
// changes nothing of the training and writes no file, so `train` and `replay` share it.
class SpikeDetector {
 public:
  // The references outlive it.
  SpikeDetector(const Config& config, const Placement& placement, World& world, Trainer& trainer,
                DataLoader& data);

  void restore(const Progress& progress, bool forked);
  // For Progress::monitor.
  std::string state() const { return history_.to_json(signature_); }
  History& history() { return history_; }
  const History& history() const { return history_; }

  Verdict judge(const ComputedStep& step) const { return history_.judge(stats_of(step)); }
  // Collective, before the step's update. To be `thorough` takes a forward pass or two.
  Evidence gather(const ComputedStep& step, const Verdict& verdict, bool thorough);
  void remember(const ComputedStep& step, const Verdict& verdict);

 private:
  StepStats stats_of(const ComputedStep& step) const;
  std::vector<DocumentStats> documents_of(const ComputedStep& step) const;
  std::vector<UnitStats> units_of(const ComputedStep& step, bool with_outputs);
  std::vector<RankStats> ranks_of(const ComputedStep& step) const;
  std::optional<ControlLoss> retry(const Control& control, const ComputedStep& step);

  const Placement& placement_;
  World& world_;
  Trainer& trainer_;
  DataLoader& data_;
  bool by_pairs_;
  std::string signature_;
  History history_;
  // Running means of calm steps. They belong to one layout, so no checkpoint holds them.
  std::vector<double> usual_rank_norms_;
};

}  // namespace lockstep
