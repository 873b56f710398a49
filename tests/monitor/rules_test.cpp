// The monitor's judgements, on made-up stats.
#include <gtest/gtest.h>

#include "core/random.h"
#include "monitor/spikes/diagnosis.h"
#include "monitor/straggler_detector.h"

namespace lockstep::testing {
namespace {

StepStats calm_step(int64_t step) {
  const double noise = static_cast<double>(random_bits(7, step) % 1000) / 1000 - 0.5;
  return {
      .step = step, .loss = 3 + noise / 5, .grad_norm = 1 + noise / 5, .lr = 1e-3, .terms = 1000};
}

History calm_history(int64_t steps) {
  History history({});
  for (int64_t step = 1; step <= steps; ++step) {
    history.add(calm_step(step), history.judge(calm_step(step)), "{}");
  }
  return history;
}

StepStats step_with(int64_t step, double loss, double norm = 1, double terms = 1000) {
  return {.step = step, .loss = loss, .grad_norm = norm, .lr = 1e-3, .terms = terms};
}

TEST(SpikeRules, OnlyARiseFarBeyondTheNoiseIsASpike) {
  const History history = calm_history(60);
  EXPECT_FALSE(history.judge(step_with(61, 3.3, 1.5)).spiked());
  EXPECT_FALSE(history.judge(step_with(61, 0.1, 0.01)).spiked());
  EXPECT_TRUE(history.judge(step_with(61, 4)).loss.spiked);
  EXPECT_TRUE(history.judge(step_with(101, 3, 5)).norm.spiked);
  EXPECT_FALSE(history.judge(step_with(100, 3, 5)).spiked()) << "early norms are wild";
  EXPECT_TRUE(history.judge(step_with(100, 3, 20)).norm.spiked);
  EXPECT_FALSE(history.judge(step_with(61, 4, 5, 40)).spiked()) << "a short step is noisier";
  EXPECT_FALSE(calm_history(24).judge(step_with(25, 100)).spiked());
}

TEST(SpikeRules, FiguresThatNeverMovedMayMoveALittle) {
  History history({});
  for (int64_t step = 1; step <= 50; ++step) history.add(step_with(step, 3), {}, "{}");
  EXPECT_FALSE(history.judge(step_with(51, 3.05, 1.5)).spiked());
  EXPECT_TRUE(history.judge(step_with(51, 3.5)).spiked());
}

TEST(SpikeRules, ALastingChangeBecomesTheUsualSoSkippingEnds) {
  History history = calm_history(60);
  int64_t spikes = 0;
  for (int64_t step = 61; step <= 200; ++step) {
    const Verdict verdict = history.judge(step_with(step, 6));
    spikes += verdict.spiked() ? 1 : 0;
    history.add(step_with(step, 6), verdict, "{}");
  }
  EXPECT_GT(spikes, 10);
  EXPECT_LE(spikes, 25);
}

TEST(SpikeRules, TheStateComesBackExactlyButNotForOtherData) {
  History history = calm_history(60);
  history.add_spike(55, "data");
  history.add({.step = 60, .loss = 3, .terms = 1000, .busiest_shares = {0.25, 0.5}}, {}, "{}");
  const std::string state = history.to_json("corpus");
  History again({});
  again.restore(state, "corpus", false);
  EXPECT_EQ(again.to_json("corpus"), state);
  EXPECT_EQ(again.usual(&StepStats::busiest_shares, 1), 0.5);
  again.restore(state, "corpus", true);
  EXPECT_EQ(again.judge(step_with(61, 4)).loss.value, history.judge(step_with(61, 4)).loss.value);
  EXPECT_TRUE(again.pinned_steps().empty());
  again.restore(state, "other corpus", true);
  EXPECT_FALSE(again.judge(step_with(61, 4)).spiked());
}

TEST(SpikeRules, AWarmUpIsNoJumpEvenAcrossSkippedSteps) {
  History history({});
  for (const int64_t step : {1, 2, 3, 4, 12, 13}) {
    history.add({.step = step, .lr = 1e-4 * static_cast<double>(step)}, {}, "{}");
  }
  EXPECT_FALSE(history.lr_jump());
  history.add({.step = 14, .lr = 3e-3}, {}, "{}");
  EXPECT_EQ(history.lr_jump().value_or(LrJump{}).step, 14);
}

TEST(SpikeRules, ASmallerRiseCountsJustAfterAJumpInTheRate) {
  History history = calm_history(60);
  EXPECT_FALSE(history.judge(step_with(62, 3.5)).spiked());
  history.add({.step = 61, .loss = 3, .grad_norm = 1, .lr = 1e-2, .terms = 1000}, {}, "{}");
  EXPECT_TRUE(history.judge(step_with(62, 3.5)).owed_to_jump);
  EXPECT_FALSE(history.judge(step_with(62, 6)).owed_to_jump);
  EXPECT_FALSE(history.judge(step_with(72, 3.5)).spiked());
}

// A spike of the norm alone, on two ranks with a document each.
Evidence norm_spike(double first_rank, double second_rank) {
  const StepStats stats = step_with(161, 3, 10);
  return {.stats = stats,
          .verdict = calm_history(60).judge(stats),
          .micro_batches = 2,
          .documents = {{.terms = 10, .loss = 3.1, .data_rank = 1}, {.terms = 990, .loss = 3}},
          .ranks = {{first_rank, 0.7, 0}, {second_rank, 0.7, 1}},
          .control_loss = ControlLoss{50, 3, 3},
          .rising_since = 161};
}

TEST(Causes, ASpikeOfTheNormAloneIsBlamedOnWhatTheEvidenceShows) {
  EXPECT_EQ(diagnose(norm_spike(7, 7)).cause, Cause::unknown);
  EXPECT_EQ(diagnose(norm_spike(0.7, 10)).cause, Cause::hardware);
  EXPECT_TRUE(diagnose(norm_spike(0.7, 0.7)).sum_too_large);
  EXPECT_EQ(diagnose(norm_spike(0.7, 0.7)).cause, Cause::hardware);

  Evidence evidence = norm_spike(0.7, 10);
  evidence.documents[0].loss = 12;
  EXPECT_EQ(diagnose(evidence).cause, Cause::data) << "the rank has the bad document";
  std::swap(evidence.ranks[0].grad_norm, evidence.ranks[1].grad_norm);
  EXPECT_EQ(diagnose(evidence).cause, Cause::hardware);

  evidence = norm_spike(7, 7);
  evidence.rising_since = 158;
  EXPECT_EQ(diagnose(evidence).cause, Cause::optimisation);
}

TEST(Causes, ARouterThatCrowdsOneExpertHasCollapsedUnlessTheDataOrTheRateExplainsIt) {
  Evidence evidence = norm_spike(7, 7);
  evidence.routers = {{.layer = 1, .share = 0.5, .usual = 0.3},
                      {.layer = 3, .share = 1, .usual = 1},
                      {.layer = 5, .share = 0.9}};
  EXPECT_EQ(diagnose(evidence).cause, Cause::unknown);
  evidence.routers[0].share = 0.9;
  EXPECT_EQ(diagnose(evidence).cause, Cause::router_collapse);
  EXPECT_TRUE(explain(evidence, diagnose(evidence)).at(3).starts_with("routing: layer 1 sent 90%"));
  evidence.lr_jump = LrJump{158, 1e-3, 2e-3};
  EXPECT_EQ(diagnose(evidence).cause, Cause::optimisation);
  evidence.lr_jump.reset();
  evidence.documents[0].loss = 12;
  EXPECT_EQ(diagnose(evidence).cause, Cause::data);
}

TEST(Causes, JustAfterALaunchRanksAreComparedOnlyWithinAStage) {
  Evidence evidence = norm_spike(0, 0);
  evidence.ranks = {{7, NAN, 0, 0}, {7, NAN, 1, 0}, {0.1, NAN, 0, 1}, {0.1, NAN, 1, 1}};
  EXPECT_FALSE(diagnose(evidence).odd_rank);
  evidence.ranks[3].grad_norm = 3;
  EXPECT_EQ(diagnose(evidence).odd_rank, 3);
}

TEST(Causes, GarbageSoonAfterAHarmlessJumpIsStillGarbage) {
  Evidence evidence = norm_spike(7, 7);
  evidence.stats.loss = evidence.documents[0].loss = evidence.documents[1].loss = 6;
  evidence.verdict = calm_history(60).judge(evidence.stats);
  evidence.lr_jump = LrJump{158, 1e-3, 2e-3};
  EXPECT_EQ(diagnose(evidence).cause, Cause::data);
  EXPECT_EQ(diagnose(evidence).first_suspect_step, 161);
  evidence.control_loss = ControlLoss{50, 3, 6};
  EXPECT_EQ(diagnose(evidence).cause, Cause::optimisation);
  EXPECT_EQ(diagnose(evidence).first_suspect_step, 160);
  EXPECT_TRUE(diagnose(evidence).suspects.empty());
}

std::vector<int64_t> lagging_in(const std::vector<RankLoad>& loads) {
  StragglerDetector watch;
  std::vector<int64_t> ranks;
  for (int check = 0; check < 10; ++check) {
    if (const auto lag = watch.check(loads)) ranks.push_back(lag->rank);
  }
  return ranks;
}

TEST(LaggingRanks, ASlowRankIsReportedOnceAndABusyOneNever) {
  EXPECT_EQ(lagging_in({{1, 100}, {2, 100}}), std::vector<int64_t>{1});
  EXPECT_EQ(lagging_in({{1, 100}, {1, 100}, {1.5, 100}, {0, 0}}), std::vector<int64_t>{2});
  EXPECT_TRUE(lagging_in({{2, 200}, {1.4, 100}}).empty()) << "uneven rows";
  EXPECT_TRUE(lagging_in({{1, 100, 0}, {2, 100, 1}}).empty()) << "uneven stages";
  EXPECT_TRUE(lagging_in({{0.001, 100}, {0.003, 100}}).empty()) << "too little to matter";

  StragglerDetector watch;
  EXPECT_FALSE(watch.check({{1, 100}, {9, 100}})) << "a hiccup";
}

}  // namespace
}  // namespace lockstep::testing
