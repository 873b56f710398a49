#pragma once

#include <cmath>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/options.h"
#include "monitor/spikes/document_streaks.h"

namespace lockstep {

// What the detector keeps of a step. Nothing in it depends on the layout.
struct StepStats {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  double loss_scale = 1;
  double terms = 1;       // that the loss is a mean of: targets, or pairs
  int64_t first_row = 0;  // in the stream of rows
  std::vector<double> unit_norms;
  std::vector<double> busiest_shares;  // by router: the share of tokens that its busiest expert got
};

// One statistic against the window. All NaN while the window is too short to tell.
struct Score {
  double usual = NAN;      // the median
  double deviation = NAN;  // how far a step of this size usually is from it
  double value = NAN;      // deviations above the median
  bool spiked = false;
};

struct Verdict {
  Score loss;
  Score norm;
  bool raised = false;        // well on the way to a spike, or one
  bool owed_to_jump = false;  // a spike only because the rate has just jumped

  bool spiked() const { return loss.spiked || norm.spiked; }
};

struct LrJump {
  int64_t step = 0;  // the first at the new rate
  double from = 0;
  double to = 0;
};

struct ScaleChange {
  int64_t step = 0;
  double scale = 1;
};

// A calm step of a while ago. Its rows, evaluated again, tell bad data from damaged weights.
struct Control {
  int64_t step = 0;
  double loss = 0;
  std::string position;  // of the data, before the step
};

// Spikes that follow each other closely, and so count as one trouble.
struct Episode {
  int64_t first_step = 0;
  int64_t last_step = 0;
  std::string cause;
};

// The recent past of a run, which a step is judged against. It is part of each checkpoint.
class History {
 public:
  explicit History(MonitorOptions options) : options_(std::move(options)) {}

  // `signature` stands for what makes losses comparable: data, batch size and objective.
  std::string to_json(std::string_view signature) const;
  // Starts afresh on an empty text or another signature. A fork keeps only the stats.
  void restore(std::string_view json, std::string_view signature, bool forked);

  Verdict judge(const StepStats& stats) const;
  // Every computed step, spiked or not, so that a lasting change becomes the new usual.
  void add(const StepStats& stats, const Verdict& verdict, std::string_view position_before);
  void add_documents(int64_t step, const StepBatch& batch) { streaks_.add(step, batch); }
  void add_spike(int64_t step, std::string_view cause);

  // The first of the raised steps that lead up to `step`, or `step` itself.
  int64_t rise_before(int64_t step) const;
  // Of the first step in the window from `step` on.
  std::optional<int64_t> first_row_from(int64_t step) const;
  // The latest in the window.
  std::optional<LrJump> lr_jump() const;
  double last_lr() const { return window_.empty() ? NAN : window_.back().stats.lr; }
  // The window's median of one element of a list; NaN if no step has it.
  double usual(std::vector<double> StepStats::*list, size_t index) const;
  const std::vector<ScaleChange>& scale_changes() const { return scale_changes_; }
  const DocumentStreaks& streaks() const { return streaks_; }
  const std::optional<Control>& control() const { return control_ ? control_ : next_control_; }
  // The trouble that a spike at `step` would belong to.
  std::optional<Episode> episode_at(int64_t step) const;
  // The last three spikes, and the first steps of the last three episodes.
  std::vector<int64_t> pinned_steps() const;

 private:
  struct Entry {
    StepStats stats;
    bool raised = false;
  };

  std::vector<double> column(double StepStats::*stat) const;

  MonitorOptions options_;
  std::deque<Entry> window_;
  std::vector<ScaleChange> scale_changes_;
  std::optional<Control> control_;
  std::optional<Control> next_control_;
  DocumentStreaks streaks_;
  std::vector<int64_t> spikes_;
  std::vector<Episode> episodes_;
};

}  // namespace lockstep
