// Resuming and forking, as users do it.
#include <nlohmann/json.hpp>

#include "tests/checkpoint/real_run.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using Resume = RealRun;

TEST_F(Resume, GoesOnFromTwoRanksWithThreeThenOneInMidEpoch) {
  train(2, with(steps(7), {{"parallel.zero_stage", "3"}}));  // an epoch has five steps
  train(3, with(steps(9), {{"parallel.zero_stage", "0"}}));
  train(2, with(steps(11), {{"parallel.zero_stage", "1"}, {"parallel.offload", "optimizer"}}));
  train(1, with(steps(13), {{"train.recompute", "full"}}));
  EXPECT_THAT(run_.event_steps("resume"), ElementsAre(7, 9, 11));
  EXPECT_THAT(run_.event_steps("lr_jump"), IsEmpty());
  expect_unbroken(steps(13));
}

TEST_F(Resume, IsExactInFp16InMidWarmUpAfterASkip) {
  base_ = settings({{"train.precision", "fp16"},
                    {"model.dropout", "0.1"},
                    {"optim.warmup_steps", "20"},
                    {"optim.loss_scale.initial", "4194304"},
                    {"optim.loss_scale.growth_interval", "3"}});
  train(2, steps(8));
  EXPECT_THAT(run_.metric("skipped"), AllOf(Contains(1), Contains(0)));
  train(1, steps(16));
  expect_unbroken(steps(16));
}

TEST_F(Resume, ExtendsARunOfEpochs) {
  base_["train.steps"] = "null";
  train(2, {{"train.epochs", "1"}});
  EXPECT_THAT(try_train(1, {{"train.epochs", "1"}}).err, HasSubstr("already finished"));
  train(1, {{"train.epochs", "2"}});
  expect_unbroken({{"train.epochs", "2"}});
}

TEST_F(Resume, WarnsOfDamageAndUsesTheCheckpointBefore) {
  train(2);
  invert_last_byte(checkpoint(6) / "shard-00001.h5");
  const fs::path zeroed = checkpoint(4) / "shard-00000.h5";
  project_.folder().write(zeroed, std::string(fs::file_size(zeroed), '\0'));
  const JobResult result = try_train(3);
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(count_occurrences(result.err, " is damaged"), 2) << result.err;
  EXPECT_THAT(run_.event_steps("resume"), ElementsAre(2));
  EXPECT_EQ(run_.json_lines("abandoned.jsonl").size(), 4);
  expect_unbroken();
}

TEST_F(Resume, StopsAndDeletesNothingIfNoCheckpointIsGood) {
  train(1, steps(4));
  invert_byte(checkpoint(4) / "shard-00000.h5", 9);
  fs::remove(checkpoint(2) / "manifest.json");
  const auto before = snapshot(run_.folder());
  const JobResult result = try_train(2);
  EXPECT_EQ(result.status, 2);
  EXPECT_EQ(count_occurrences(result.err, "no good checkpoint"), 1) << result.err;
  EXPECT_TRUE(snapshot(run_.folder()) == before);
}

TEST_F(Resume, RefusesAnotherRunsFolder) {
  train(1, steps(2));
  const auto before = snapshot(run_.folder());
  const Settings others = {{"model.intermediate_size", "54"},
                           {"run.seed", "1"},
                           {"train.global_batch", "8"},
                           {"data.shuffle", "false"},
                           {"data.train", project_.corpus("other", {text_record(1, 99)})}};
  for (const auto& [key, value] : others) {
    const JobResult result = try_train(1, {{key, value}});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, AllOf(HasSubstr(key), HasSubstr("run.fork_from")));
  }
  EXPECT_TRUE(snapshot(run_.folder()) == before);
}

TEST_F(Resume, KnowsDataByContentAndRunsItsOwnConfig) {
  train(1, steps(2));
  fs::rename(project_.folder() / "train.jsonl", project_.folder() / "moved.jsonl");
  base_["data.train"] = (project_.folder() / "moved.jsonl").string();
  train(1, steps(4));
  const JobResult result =
      run_lockstep({"train", run_.folder() / "config.yaml", "--set", "train.steps=6"});
  EXPECT_EQ(result.status, 0) << result.err;
  expect_unbroken();
}

TEST_F(Resume, NeedsNoInitFromOnceItHasACheckpoint) {
  const fs::path base = project_.train("base").folder() / "model";
  train(1, with(steps(2), {{"model.init_from", base}}));
  fs::rename(base, project_.folder() / "moved");
  const JobResult result =
      run_lockstep({"train", run_.folder() / "config.yaml", "--set", "train.steps=6"});
  EXPECT_EQ(result.status, 0) << result.err;
  expect_unbroken({{"model.init_from", project_.folder() / "moved"}});
}

TEST_F(Resume, InitFromARunTakesOneCheckpointOnAllRanks) {
  train(2);
  const std::string shard = "shard-00001.h5";
  project_.folder().write(checkpoint(6) / shard,
                          std::string(fs::file_size(checkpoint(6) / shard), '\0'));
  const auto tuned = [&](const std::string& name, const fs::path& from, int ranks) {
    return project_.train(name, settings({{"model.init_from", from}}), {.ranks = ranks});
  };
  EXPECT_EQ(tuned("from-run", run_.folder(), 3).weights_hash(),
            tuned("from-step-4", checkpoint(4), 1).weights_hash());
}

TEST_F(Resume, RefusesAtOnceAModelFolderThatItCouldNotReplace) {
  train(1);
  fs::remove_all(run_.folder() / "model");
  project_.folder().write("run/model/mine.txt", "mine");
  const auto before = snapshot(run_.folder());
  EXPECT_EQ(try_train(1, steps(9)).status, 2);
  EXPECT_TRUE(snapshot(run_.folder()) == before);
}

TEST_F(Resume, SaysThatAnotherMicroBatchChangesAReproducibleRun) {
  train(1, with(steps(2), {{"train.micro_batch", "1"}}));
  EXPECT_THAT(try_train(1, {{"train.micro_batch", "2"}}).err,
              HasSubstr("train.micro_batch changes from 1 to 2"));
}

TEST_F(Resume, SaysThatARunIsFinishedAndLogsTheJumpWhenItIsExtended) {
  base_.erase("optim.total_steps");
  train(1);
  const auto before = snapshot(run_.folder());
  const JobResult again = try_train(2);
  EXPECT_EQ(again.status, 0);
  EXPECT_EQ(count_occurrences(again.err, "already finished"), 1) << again.err;
  EXPECT_TRUE(snapshot(run_.folder()) == before);

  EXPECT_THAT(try_train(1, steps(9)).err, HasSubstr("rate jumps"));
  EXPECT_THAT(run_.event_steps("config_change"), ElementsAre(6));
  EXPECT_EQ(run_.summary_number("steps"), 9);
}

TEST_F(Resume, AForkThatChangesNothingEndsAsItsParentDid) {
  train(2);
  const RunRecord fork =
      project_.train("fork", settings({{"run.fork_from", checkpoint(4)}}), {.ranks = 3});
  EXPECT_THAT(fork.metric("step"), ElementsAre(5, 6));
  EXPECT_EQ(fork.weights_hash(), run_.weights_hash());
}

TEST_F(Resume, AForkWithLongerRowsOutlivesItsParent) {
  train(1, steps(3));
  const Settings longer = settings({{"run.fork_from", run_.folder()},
                                    {"data.seq_len", "61"},
                                    {"model.rope_theta", "500000"},
                                    {"optim.schedule", "linear"}});
  const RunRecord whole = project_.train("whole", longer);
  const RunRecord broken = project_.train("broken", with(longer, steps(5)), {.ranks = 2});
  fs::remove_all(run_.folder());
  project_.train("broken", longer);
  EXPECT_THAT(broken.metric("step"), ElementsAre(4, 5, 6));
  EXPECT_EQ(broken.weights_hash(), whole.weights_hash());
}

TEST_F(Resume, ExportOfTheRunAndOfItsCheckpointEqualsItsModel) {
  train(3);
  for (const fs::path& source : {run_.folder(), checkpoint(6)}) {
    const RunRecord exported = project_.record("from-" + source.filename().string());
    const JobResult result = run_lockstep({"export", source, exported.folder() / "model"});
    ASSERT_EQ(result.status, 0) << result.err;
    EXPECT_EQ(exported.weights(), run_.weights());
  }
}

}  // namespace
}  // namespace lockstep::testing
