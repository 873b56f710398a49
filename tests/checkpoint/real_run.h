#pragma once

#include <gmock/gmock.h>

#include <csignal>
#include <string>

#include "tests/checkpoint/tampering.h"
#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {

// The binary on a tiny reproducible project whose run is called "run".
class RealRun : public ::testing::Test {
 protected:
  static constexpr int kStopped = 75;

  Settings settings(const Settings& changes = {}) const { return with(base_, changes); }
  static Settings steps(int64_t count) { return {{"train.steps", std::to_string(count)}}; }

  void train(int ranks, const Settings& changes = {}) const {
    project_.train("run", settings(changes), {.ranks = ranks});
  }
  JobResult try_train(int ranks, const Settings& changes = {}) const {
    return project_.try_train("run", settings(changes), {.ranks = ranks});
  }
  Job launch(int ranks, const Settings& changes = {}) const {
    return Job(project_.train_arguments("run", settings(changes)), {.ranks = ranks});
  }

  // Returns once the job has logged a step beyond `step`.
  void wait_past(const Job& job, int64_t step) const {
    ASSERT_TRUE(job.wait_until([&] { return run_.steps_logged() > step; })) << job.wait().err;
  }

  // The run has every figure and bit of one that nothing interrupted.
  void expect_unbroken(const Settings& changes = {}) const {
    const RunRecord unbroken = project_.train("unbroken", settings(changes));
    for (const char* field : {"step", "loss", "lr", "tokens", "loss_scale", "skipped"}) {
      EXPECT_THAT(run_.metric(field),
                  ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), unbroken.metric(field)))
          << field;
    }
    EXPECT_EQ(run_.weights_hash(), unbroken.weights_hash());
  }

  std::filesystem::path checkpoint(int64_t step) const {
    return checkpoints_ / ("step-" + std::to_string(step));
  }

  // The schedule's length is fixed, so that train.steps only says where to end.
  Settings base_ = {{"train.reproducible", "true"},
                    {"train.steps", "6"},
                    {"optim.total_steps", "50"},
                    {"checkpoint.every", "2"}};
  const Settings endless_ = with(steps(1'000'000), {{"checkpoint.every", "0"}});
  TinyProject project_;
  RunRecord run_ = project_.record("run");
  std::filesystem::path checkpoints_ = run_.folder() / "checkpoints";
};

}  // namespace lockstep::testing
