#include <gmock/gmock.h>

#include <vector>

#include "optim/distributed_optimizer.h"
#include "optim/loss_scaler.h"
#include "optim/schedule.h"

namespace lockstep {
namespace {

void expect_rates(const OptimOptions& options, int64_t run_steps,
                  const std::vector<double>& rates) {
  for (int64_t step = 1; step <= std::ssize(rates); ++step) {
    EXPECT_NEAR(learning_rate(options, run_steps, step), rates[step - 1], 1e-12) << "step " << step;
  }
}

TEST(Schedule, WarmsUpAndThenDecaysFromTheFullRate) {
  OptimOptions options{.lr = 8, .warmup_steps = 2, .min_lr = 2};
  options.schedule = ScheduleKind::constant;
  expect_rates(options, 5, {4, 8, 8, 8, 8});
  options.schedule = ScheduleKind::linear;
  expect_rates(options, 5, {4, 8, 8, 6, 4});
  options.schedule = ScheduleKind::cosine;
  expect_rates(options, 5, {4, 8, 8, 6.5, 3.5});
  options.schedule = ScheduleKind::wsd;
  options.decay_steps = 3;
  expect_rates(options, 7, {4, 8, 8, 8, 8, 6, 4});
}

TEST(Schedule, StaysAtTheMinimumPastItsEnd) {
  OptimOptions options{.lr = 8, .schedule = ScheduleKind::linear, .total_steps = 2, .min_lr = 2};
  expect_rates(options, 100, {8, 5, 2, 2});
  options.warmup_steps = 2;
  expect_rates(options, 100, {4, 8, 2, 2});
}

TEST(Clipping, ShortensOnlyLongGradients) {
  EXPECT_NEAR(clipping_factor(4, 1), 0.25, 1e-6);
  EXPECT_EQ(clipping_factor(0, 1), 1);
  EXPECT_EQ(clipping_factor(4, 0), 1);
}

TEST(LossScaler, HalvesToTheMinimumAndGrowsAfterTheInterval) {
  const LossScaleOptions options{.growth_interval = 2, .min = 3};
  LossScale scale{8};
  std::vector<double> seen;
  for (const bool overflowed : {false, true, false, true, true, false, false, false, false}) {
    scale = next_loss_scale(options, scale, overflowed);
    seen.push_back(scale.value);
  }
  EXPECT_THAT(seen, ::testing::ElementsAre(8, 4, 4, 3, 3, 3, 6, 6, 12));
  EXPECT_EQ(next_loss_scale(options, {0x1p64, 1}, false).value, 0x1p64);
}

}  // namespace
}  // namespace lockstep
