#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

JobResult batch(const std::filesystem::path& config_or_run, int64_t step) {
  return run_lockstep({"batch", config_or_run, "--step", std::to_string(step)});
}

double count_targets(const JobResult& result) {
  EXPECT_EQ(result.status, 0) << result.err;
  std::istringstream lines(result.out);
  double count = 0;
  for (std::string line; std::getline(lines, line);) {
    const nlohmann::json row = nlohmann::json::parse(line);
    for (const int target : row.at("targets")) count += target == -100 ? 0 : 1;
  }
  return count;
}

// No two documents have the same length, so a step's count of targets tells its rows.
void expect_shows_the_rows_used(const RunRecord& run) {
  const std::vector<double> steps = run.metric("step");
  const std::vector<double> tokens = run.metric("tokens");
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_EQ(count_targets(batch(run.folder(), static_cast<int64_t>(steps[i]))), tokens[i])
        << "step " << steps[i];
  }
}

class Batch : public ::testing::Test {
 protected:
  std::string corpus(int64_t longest) const {
    return project.corpus("five", {text_record(1, 1), text_record(2, 2), text_record(3, 4),
                                   text_record(4, 8), text_record(5, longest)});
  }

  TinyProject project;
  Settings base{{"data.train", corpus(16)},
                {"data.packing", "none"},
                {"train.global_batch", "2"},
                {"train.steps", "2"}};
};

TEST_F(Batch, ShowsARunThatChangedBetweenEpochsAndSteps) {
  project.train("run", with(base, {{"train.steps", "null"}, {"train.epochs", "1"}}));
  EXPECT_THAT(batch(project.record("run").folder(), 4).err, HasSubstr("ends the run at step 3"));
  const RunRecord run = project.train("run", with(base, {{"train.steps", "6"}}));
  ASSERT_EQ(run.steps_logged(), 6);
  expect_shows_the_rows_used(run);
}

TEST_F(Batch, ShowsAForkWhoseParentIsGone) {
  const RunRecord parent = project.train("parent", base);
  const RunRecord fork = project.train("fork", with(base, {{"run.fork_from", parent.folder()},
                                                           {"train.global_batch", "3"},
                                                           {"train.steps", "5"}}));
  std::filesystem::remove_all(parent.folder());
  ASSERT_EQ(fork.steps_logged(), 3);
  expect_shows_the_rows_used(fork);
  EXPECT_THAT(batch(fork.folder(), 2).err, HasSubstr("begins with step 3"));
}

TEST_F(Batch, RefusesStepsOutsideTheRunAndDataThatHasChanged) {
  const RunRecord run = project.train("run", base);
  EXPECT_THAT(batch(run.folder(), 0).err, HasSubstr("a whole number from 1"));
  EXPECT_THAT(batch(run.folder(), 3).err, HasSubstr("train.steps is 2"));
  corpus(17);
  const JobResult result = batch(run.folder(), 1);
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("five.jsonl) is not what the run"));
  EXPECT_EQ(result.out, "");
}

}  // namespace
}  // namespace lockstep::testing
