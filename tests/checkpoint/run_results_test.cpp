// What a run reports, and what it must not.
#include <cmath>
#include <nlohmann/json.hpp>

#include "checkpoint/launches.h"
#include "optim/schedule.h"
#include "tests/checkpoint/real_run.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::Not;
using ::testing::Pointwise;

class RunResults : public RealRun {
 protected:
  void expect_diverged(const Settings& changes, int ranks = 1) const {
    const JobResult result = try_train(ranks, changes);
    EXPECT_EQ(result.status, 1);
    EXPECT_EQ(count_occurrences(result.err, "has diverged"), 1) << result.err;
    EXPECT_FALSE(fs::exists(run_.folder() / "model"));
    EXPECT_FALSE(fs::exists(run_.folder() / "summary.json"));
  }

  bool has_initial_loss() const { return run_.json("summary.json").contains("initial_valid_loss"); }
};

TEST_F(RunResults, ARunWhoseLossIsNotFiniteToTheEndFailsEveryTime) {
  base_ = settings({{"train.precision", "fp16"}, {"optim.lr", "1e4"}});
  expect_diverged({}, 2);
  EXPECT_THAT(run_.metric("skipped"), ElementsAre(0, 1, 1, 1, 1, 1));
  expect_diverged({});
}

TEST_F(RunResults, ALastUpdateThatRuinsTheWeightsFailsTheRun) {
  for (const int64_t length : {1, 2}) {
    expect_diverged(with(steps(length), {{"train.precision", "fp16"}, {"optim.lr", "1e4"}}));
    expect_diverged(with(steps(length), {{"optim.lr", "3e37"}}));
  }
}

TEST_F(RunResults, TryingTheLastUpdateChangesNoBit) {
  base_["optim.lr"] = "0.2";
  train(2, steps(2));
  train(1, steps(3));
  expect_unbroken(steps(3));
}

TEST_F(RunResults, HasNoMfuOnACpuUnlessThePeakIsGiven) {
  const JobResult result = try_train(1, with(steps(2), {{"run.peak_tflops", "auto"}}));
  EXPECT_THAT(run_.metric("mfu"), ElementsAre(IsNan(), IsNan()));
  EXPECT_THAT(result.err, Not(HasSubstr("  MFU ")));
  train(1, steps(3));
  EXPECT_GT(run_.metric("mfu").at(2), 0);
}

TEST_F(RunResults, StepLinesHaveTheRateAndTheGradientNorm) {
  const JobResult result = try_train(1, steps(1));
  EXPECT_THAT(result.err, HasSubstr(fmt::format("grad_norm {:.3g}  lr 3.00e-03",
                                                run_.metric("grad_norm").at(0))));
}

TEST_F(RunResults, TheInitialValidationLossIsTheStartingModelsAndOutlastsAResume) {
  base_["data.valid"] = project_.corpus("valid", {text_record(7, 40), text_record(8, 11)});
  const RunRecord start = project_.train("start", settings(steps(2)));
  EXPECT_FALSE(start.json("summary.json").contains("initial_valid_loss"));
  const double of_the_model = start.metric("valid_loss").back();

  base_["model.init_from"] = start.folder() / "model";
  EXPECT_EQ(try_train(2, {{"train.max_minutes", "1e-9"}}).status, kStopped);
  train(1);
  EXPECT_NEAR(run_.summary_number("initial_valid_loss"), of_the_model, 1e-6);
  EXPECT_LT(run_.metric("valid_loss").back(), of_the_model - 0.1);
  expect_unbroken({{"data.valid", "[]"}});

  // It would not be comparable with the later ones.
  train(1, with(steps(7), {{"data.valid", project_.corpus("other", {text_record(9, 20)})}}));
  EXPECT_FALSE(has_initial_loss());
}

TEST(WarmupRatio, IsAShareOfTheScheduleRoundedUp) {
  EXPECT_EQ(warmup_length({.warmup_ratio = 0.07}, 100), 7);
  EXPECT_EQ(warmup_length({.warmup_ratio = 0.03}, 10), 1);
  EXPECT_EQ(warmup_length({.warmup_ratio = 0.0}, 10), 0);
  EXPECT_EQ(warmup_length({.warmup_ratio = 0.1, .total_steps = 50}, 10), 5);
}

TEST_F(RunResults, AWarmupRatioIsOfTheStepsThatTheEpochsTake) {
  base_ = {{"train.steps", "null"},
           {"train.epochs", "1"},
           {"optim.lr", "0.006"},
           {"optim.schedule", "linear"},
           {"optim.warmup_ratio", "0.3"}};
  train(1);  // an epoch has five steps
  EXPECT_THAT(run_.metric("lr"), Pointwise(DoubleEq(), {0.003, 0.006, 0.006, 0.004, 0.002}));
}

TEST_F(RunResults, AFractionOfAnEpochIsRoundedUpAndCanBeExtended) {
  base_["train.steps"] = "null";
  train(1, {{"train.epochs", "0.5"}});  // an epoch has five steps
  EXPECT_EQ(run_.summary_number("steps"), 3);
  train(1, {{"train.epochs", "1.3"}});
  EXPECT_EQ(run_.summary_number("steps"), 7);
  expect_unbroken({{"train.epochs", "1.3"}});
}

TEST(RecordedLaunch, GivesAReplayNoCommandAndNoPathToWriteTo) {
  const lockstep::Launch foreign{.settings = {{"data", R"({"cache_dir": "/elsewhere"})"},
                                              {"data.cache_dir", R"("/elsewhere")"},
                                              {"monitor.alert_command", R"("true")"},
                                              {"optim.lr", "0.5"},
                                              {"run.dir", R"("/elsewhere")"}}};
  EXPECT_THAT(overrides_of(foreign),
              ElementsAre("parallel.gradient_compression=none", "optim.lr=0.5"));
}

TEST_F(RunResults, TheAlertCommandRunsAndIsInNoFile) {
  const fs::path heard = project_.folder() / "heard";
  train(1, {{"monitor.alert_command", fmt::format("'cat >> {}; : s3cret'", heard.string())}});
  EXPECT_THAT(contents_of(heard), HasSubstr("finish"));
  for (const auto& [path, contents] : snapshot(run_.folder())) {
    EXPECT_EQ(contents.find("s3cret"), std::string::npos) << path;
  }
}

}  // namespace
}  // namespace lockstep::testing
