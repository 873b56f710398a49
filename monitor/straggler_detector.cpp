#include "monitor/straggler_detector.h"

#include <algorithm>
#include <map>

#include "monitor/statistics.h"

namespace lockstep {
namespace {

constexpr double kStragglerFactor = 1.3;
constexpr int64_t kSlowChecks = 3;
constexpr int64_t kChecksToRecover = 20;
constexpr double kLeastLostSeconds = 1;

double seconds_a_token(const RankLoad& load) {
  return load.busy_seconds / static_cast<double>(load.tokens);
}

struct Pace {
  std::vector<double> busy;
  std::vector<double> a_token;
};

// The lower of two middle values, so that one of two ranks is measured against the other.
void keep_lower_median(std::vector<double>& values) {
  if (values.size() % 2 == 0) values.push_back(0);
  values = {median_of(values)};
}

}  // namespace

std::optional<Straggler> StragglerDetector::check(const std::vector<RankLoad>& loads) {
  std::map<int64_t, Pace> paces;
  for (const RankLoad& load : loads) {
    if (load.tokens == 0) continue;
    paces[load.part].busy.push_back(load.busy_seconds);
    paces[load.part].a_token.push_back(seconds_a_token(load));
  }
  for (auto& [part, pace] : paces) {
    keep_lower_median(pace.busy);
    keep_lower_median(pace.a_token);
  }

  streaks_.resize(loads.size());
  std::optional<Straggler> worst;
  for (int64_t rank = 0; rank < std::ssize(loads); ++rank) {
    const RankLoad& load = loads[rank];
    if (load.tokens == 0) continue;
    const Pace& usual = paces.at(load.part);
    const double slowdown =
        std::min(load.busy_seconds / usual.busy[0], seconds_a_token(load) / usual.a_token[0]);
    Streak& streak = streaks_[rank];
    if (!(slowdown > kStragglerFactor)) {
      streak = {.well = streak.well + 1,
                .reported = streak.reported && streak.well + 1 < kChecksToRecover};
      continue;
    }
    streak.well = 0;
    streak.lost_seconds += load.busy_seconds - usual.busy[0];
    if (++streak.slow < kSlowChecks || streak.lost_seconds < kLeastLostSeconds) continue;
    if (!streak.reported && (!worst || slowdown > worst->slowdown)) {
      worst = Straggler{rank, slowdown, streak.lost_seconds};
    }
  }
  if (worst) streaks_[worst->rank].reported = true;
  return worst;
}

}  // namespace lockstep
