#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

double remaining_share(ScheduleKind kind, double progress) {
  if (kind == ScheduleKind::constant) return 1;
  if (kind == ScheduleKind::cosine) return (1 + std::cos(std::numbers::pi * progress)) / 2;
  return 1 - progress;
}

}  // namespace

double learning_rate(const OptimOptions& options, int64_t run_steps, int64_t step) {
  if (step <= options.warmup_steps) {
    return options.lr * static_cast<double>(step) / static_cast<double>(options.warmup_steps);
  }
  const int64_t total = options.total_steps.value_or(run_steps);
  const int64_t decay = options.schedule == ScheduleKind::wsd
                            ? options.decay_steps.value_or(std::max<int64_t>(total / 10, 1))
                            : total - options.warmup_steps;
  const auto into_decay = static_cast<double>(step - 1 - (total - decay));
  // A decay of no length drops at once.
  const double progress = decay > 0 ? std::clamp(into_decay / static_cast<double>(decay), 0.0, 1.0)
                                    : static_cast<double>(step > total);
  return options.min_lr +
         (options.lr - options.min_lr) * remaining_share(options.schedule, progress);
}

}  // namespace lockstep
