#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "monitor/spikes/history.h"

namespace lockstep {

struct DocumentStats {
  std::string file;
  int64_t line = 0;
  int64_t row = 0;  // its number in the run
  int64_t tokens = 0;
  double terms = 0;  // what it adds to the step's denominator
  double loss = 0;   // their mean
  int data_rank = 0;
  std::string excerpt;
};

struct UnitStats {
  std::string name;
  double grad_norm = 0;
  double usual = NAN;
  std::optional<double> output_norm;  // only looked at when something is not finite
};

// Of a layer of experts.
struct RouterStats {
  int64_t layer = 0;
  int64_t busiest_expert = 0;
  double share = 0;  // of the step's tokens, that went to that expert
  double usual = NAN;
  int64_t dead_experts = 0;
};

struct RankStats {
  double grad_norm = 0;  // before reduction; 0 if it had no rows
  double usual = NAN;    // unknown just after a launch
  int data_rank = 0;
  int part = 0;  // ranks with the same number hold the same part of the model
  std::string host;
};

// The control's rows under the weights of now.
struct ControlLoss {
  int64_t step = 0;
  double loss_then = 0;
  double loss_now = 0;
};

// A document that has filled many steps in a row, up to this one or shortly before.
struct LongDocument {
  std::string file;
  int64_t line = 0;
  std::string excerpt;
  DocumentStreak streak;
};

// All that is known of a step in trouble. Every rank has the same.
struct Evidence {
  StepStats stats;
  Verdict verdict;
  bool scaled = false;  // fp16, where gradients overflow as a matter of course
  int64_t micro_batches = 1;
  int job_ranks = 1;
  std::vector<DocumentStats> documents;  // the worst first
  std::vector<UnitStats> units;
  std::vector<RankStats> ranks;
  bool ranks_cover_all_micro_batches = true;  // or else only each one's first micro-batch
  std::optional<ControlLoss> control_loss;
  double last_lr = NAN;  // of the update that made these weights
  std::optional<LrJump> lr_jump;
  int64_t rising_since = 0;
  std::vector<ScaleChange> scale_changes;
  std::optional<Episode> episode;
  std::optional<LongDocument> long_document;
  std::vector<RouterStats> routers;

  bool finite() const { return std::isfinite(stats.loss) && std::isfinite(stats.grad_norm); }
};

}  // namespace lockstep
