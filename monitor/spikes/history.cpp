#include "monitor/spikes/history.h"

#include <algorithm>
#include <set>

#include "monitor/statistics.h"

namespace lockstep {
namespace {

constexpr int64_t kMostStepsBeforeJudging = 25;
// Makes the median absolute deviation of normal noise its standard deviation.
constexpr double kDeviationScale = 1.4826;
// Floors under the deviation, for stats that hardly move, as with large batches or a rate of 0.
constexpr double kLeastLossDeviation = 1e-3;
constexpr double kLeastLossShare = 0.005;
constexpr double kLeastNormDeviation = 1e-9;
constexpr double kLeastNormShare = 0.15;
// A sound run's norm can leap 25-fold for one step while its model leaves the first plateau.
constexpr int64_t kEarlySteps = 100;
constexpr double kEarlyNormAllowance = 4;
// Just after a jump in the rate, a smaller rise is no longer likely to be chance.
constexpr int64_t kWarySteps = 10;
constexpr double kWaryAllowance = 0.4;
constexpr double kRaisedShare = 0.5;  // of a threshold
constexpr int64_t kLongestRise = 10;
constexpr int64_t kEpisodeGap = 5;
constexpr size_t kPinnedSpikes = 3;
constexpr size_t kKeptScaleChanges = 8;
// A batch that was only just trained on would flatter the weights.
constexpr int64_t kControlAge = 8;
// A linear warm-up rises this fast only in its first steps.
constexpr double kLrJumpFactor = 1.5;
constexpr int64_t kSteepWarmupSteps = 3;

Score score_against(std::vector<double> past, double least_deviation, double least_share,
                    double allowance, double value, std::optional<double> threshold) {
  Score score{.usual = median_of(past)};
  for (double& one : past) one = std::abs(one - score.usual);
  score.deviation = allowance * std::max({kDeviationScale * median_of(std::move(past)),
                                          least_deviation, least_share * std::abs(score.usual)});
  score.value = (value - score.usual) / score.deviation;
  score.spiked = threshold && std::isfinite(value) && score.value > *threshold;
  return score;
}

template <typename T>
void push_keeping(std::vector<T>& list, T item, size_t most) {
  list.push_back(std::move(item));
  if (list.size() > most) list.erase(list.begin());
}

}  // namespace

std::vector<double> History::column(double StepStats::*stat) const {
  std::vector<double> values;
  values.reserve(window_.size());
  for (const Entry& entry : window_) values.push_back(entry.stats.*stat);
  return values;
}

Verdict History::judge(const StepStats& stats) const {
  if (std::ssize(window_) < std::min(options_.window, kMostStepsBeforeJudging)) return {};
  // A mean of fewer terms is noisier, as in the short step that ends an epoch.
  const double noise = std::sqrt(std::max(1.0, median_of(column(&StepStats::terms)) / stats.terms));
  const std::optional<LrJump> jump = lr_jump();
  const double allowance = jump && stats.step - jump->step <= kWarySteps ? kWaryAllowance : 1;
  Verdict verdict;
  verdict.loss = score_against(column(&StepStats::loss), kLeastLossDeviation, kLeastLossShare,
                               allowance * noise, stats.loss, options_.loss_threshold);
  // Noise adds to a norm, so there it raises the usual value too.
  verdict.norm = score_against(column(&StepStats::grad_norm), kLeastNormDeviation, kLeastNormShare,
                               allowance * (stats.step <= kEarlySteps ? kEarlyNormAllowance : 1),
                               stats.grad_norm / noise, options_.norm_threshold);
  verdict.raised = verdict.loss.value > kRaisedShare * options_.loss_threshold.value_or(INFINITY) ||
                   verdict.norm.value > kRaisedShare * options_.norm_threshold.value_or(INFINITY);
  verdict.owed_to_jump =
      verdict.spiked() && allowance < 1 &&
      !(allowance * verdict.loss.value > options_.loss_threshold.value_or(INFINITY)) &&
      !(allowance * verdict.norm.value > options_.norm_threshold.value_or(INFINITY));
  return verdict;
}

void History::add(const StepStats& stats, const Verdict& verdict,
                  std::string_view position_before) {
  if (scale_changes_.empty() || scale_changes_.back().scale != stats.loss_scale) {
    push_keeping(scale_changes_, {stats.step, stats.loss_scale}, kKeptScaleChanges);
  }
  if (!std::isfinite(stats.loss) || !std::isfinite(stats.grad_norm)) return;
  window_.push_back({stats, verdict.raised});
  while (std::ssize(window_) > options_.window) window_.pop_front();
  if (verdict.raised || (next_control_ && stats.step < next_control_->step + kControlAge)) return;
  control_ = std::move(next_control_);
  next_control_ = Control{stats.step, stats.loss, std::string(position_before)};
}

void History::add_spike(int64_t step, std::string_view cause) {
  push_keeping(spikes_, step, kPinnedSpikes);
  if (episode_at(step)) {
    episodes_.back().last_step = step;
  } else {
    push_keeping(episodes_, {step, step, std::string(cause)}, kPinnedSpikes);
  }
}

int64_t History::rise_before(int64_t step) const {
  int64_t first = step;
  for (auto entry = window_.rbegin(); entry != window_.rend() && entry->raised; ++entry) {
    if (entry->stats.step < step - kLongestRise) break;
    first = entry->stats.step;
  }
  return first;
}

std::optional<int64_t> History::first_row_from(int64_t step) const {
  for (const Entry& entry : window_) {
    if (entry.stats.step >= step) return entry.stats.first_row;
  }
  return {};
}

std::optional<LrJump> History::lr_jump() const {
  for (size_t place = window_.size(); place-- > 1;) {
    const StepStats& before = window_[place - 1].stats;
    const StepStats& after = window_[place].stats;
    // Across skipped steps a warm-up has gone on.
    const double warmup = static_cast<double>(after.step - 1) / static_cast<double>(before.step);
    if (after.step > kSteepWarmupSteps && after.lr > 0 &&
        after.lr >= kLrJumpFactor * warmup * before.lr) {
      return LrJump{after.step, before.lr, after.lr};
    }
  }
  return {};
}

double History::usual(std::vector<double> StepStats::*list, size_t index) const {
  std::vector<double> values;
  for (const Entry& entry : window_) {
    if (index < (entry.stats.*list).size()) values.push_back((entry.stats.*list)[index]);
  }
  return median_of(std::move(values));
}

std::optional<Episode> History::episode_at(int64_t step) const {
  if (episodes_.empty() || step > episodes_.back().last_step + kEpisodeGap) return {};
  return episodes_.back();
}

std::vector<int64_t> History::pinned_steps() const {
  std::set<int64_t> steps(spikes_.begin(), spikes_.end());
  for (const Episode& episode : episodes_) steps.insert(episode.first_step);
  return {steps.begin(), steps.end()};
}

}  // namespace lockstep
