// When a run saves, and whether it copies its state to do so.
#include <cmath>
#include <nlohmann/json.hpp>

#include "checkpoint/saver.h"
#include "tests/checkpoint/fake_run.h"
#include "tests/checkpoint/real_run.h"
#include "train/setup/host_memory.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(SaveInterval, IsTenMinutesUnlessSavingWouldTakeTwoPercent) {
  EXPECT_EQ(seconds_between_saves({}, 0), 600);
  EXPECT_EQ(seconds_between_saves({}, 9), 600);
  for (const double cost : {11.0, 40.0, 900.0}) {
    EXPECT_NEAR(cost / seconds_between_saves({}, cost), 0.0175, 0.002);
  }
  EXPECT_EQ(seconds_between_saves({.every_minutes = 0.5}, 900), 30);
  EXPECT_TRUE(std::isinf(seconds_between_saves({.every_minutes = 0}, 1)));
}

TEST(SaveInterval, OnlyAStepFarLongerThanASaveWaitsForIt) {
  EXPECT_TRUE(is_worth_waiting_for(2, 300));
  EXPECT_FALSE(is_worth_waiting_for(2, 100));
  EXPECT_FALSE(is_worth_waiting_for(0, 5));
}

class TimedSaves : public RealRun {
 protected:
  TimedSaves() { base_["checkpoint.every"] = "0"; }
};

TEST_F(TimedSaves, ComeOnAllRanksAndChangeNoBit) {
  train(2, {{"checkpoint.every_minutes", "1e-9"}});
  EXPECT_THAT(run_.event_steps("checkpoint"), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(names_in(checkpoints_), ElementsAre("step-4", "step-5", "step-6"));
  expect_unbroken({{"checkpoint.every_minutes", "null"}});
  EXPECT_THAT(project_.record("unbroken").event_steps("checkpoint"), ElementsAre(6));
}

TEST_F(TimedSaves, LeaveARollbackACheckpointFromBeforeTheWindow) {
  train(1, with(steps(21), {{"checkpoint.every_minutes", "1e-9"},
                            {"checkpoint.keep", "1"},
                            {"monitor.on_spike", "rollback"},
                            {"monitor.window", "10"}}));
  EXPECT_THAT(names_in(checkpoints_), ElementsAre("step-19", "step-21", "step-9"));
}

TEST_F(TimedSaves, ARelaunchSaysHowManyStepsItRepeats) {
  train(1, {{"checkpoint.every", "4"}});
  for (const fs::path& lost : {checkpoint(6), run_.folder() / "summary.json"}) fs::remove_all(lost);
  EXPECT_THAT(try_train(1).err,
              HasSubstr("repeating 2 steps that no checkpoint holds, from step 5"));
  for (const nlohmann::json& event : run_.json_lines("events.jsonl")) {
    if (event["kind"] != "resume") continue;
    EXPECT_EQ(event["repeated_steps"], 2);
  }
  EXPECT_THAT(try_train(1, steps(7)).err, Not(HasSubstr("repeating")));

  for (const fs::path& lost : {checkpoints_, run_.folder() / "summary.json"}) fs::remove_all(lost);
  EXPECT_THAT(try_train(1).err,
              HasSubstr("repeating 7 steps that no checkpoint holds, from step 1"));
}

TEST_F(FakeRun, KeepingManyKeepsThoseSavedByStepAndNotOneEveryTenMinutes) {
  job_.is_always_due_by_time = true;
  job_.config.checkpoint = {.every = 3, .keep = 1'000'000};
  go(job_, 2, 9);
  const fs::path checkpoints = dir_ / "checkpoints";
  EXPECT_THAT(names_in(checkpoints), ElementsAre("step-3", "step-6", "step-7", "step-8", "step-9"));
  // An interval that the user chose is a schedule like any other.
  job_.config.checkpoint.every_minutes = 30;
  go(job_, 1, 14);
  EXPECT_THAT(names_in(checkpoints), ElementsAre("step-10", "step-11", "step-12", "step-13",
                                                 "step-14", "step-3", "step-6", "step-9"));
}

TEST_F(FakeRun, SavesWithoutACopyWhereThatDoesNotFit) {
  job_.has_room_for_copy = false;
  job_.before_step = [&](int64_t step) { EXPECT_EQ(fs::exists(checkpoint(2)), step > 2); };
  EXPECT_THAT(job_.run(3, 5).notes, HasSubstr("training waits for each save"));
  EXPECT_THAT(record_.event_steps("checkpoint"), ElementsAre(2, 4, 5));
  fs::remove_all(checkpoint(5));
  EXPECT_EQ(go(FakeJob(dir_), 2, 5), 4);
}

TEST_F(FakeRun, SavesWithoutACopyIfOneRankIsRefusedTheMemory) {
  job_.rank_without_host_memory = 1;
  EXPECT_THAT(job_.run(2, 5).notes, HasSubstr("training waits for each save"));
  fs::remove_all(checkpoint(5));
  EXPECT_EQ(go(FakeJob(dir_), 2, 5), 4);
}

// Sizes are in MiB. All ranks are on one machine, with 1,000 and as much swap.
class NodeMemory : public ::testing::Test {
 protected:
  NodeMemory() { set_available(900); }

  void set_available(int64_t available) const {
    root_.write("proc/meminfo",
                fmt::format("MemTotal: 1024000 kB\nMemAvailable: {} kB\nSwapTotal: 1024000 kB\n",
                            available << 10));
  }

  void set_group(int64_t limit, int64_t current, int64_t cached) const {
    root_.write("proc/self/cgroup", "0::/job\n");
    root_.write("sys/fs/cgroup/job/memory.max", std::to_string(limit << 20));
    root_.write("sys/fs/cgroup/job/memory.current", std::to_string(current << 20));
    root_.write("sys/fs/cgroup/job/memory.stat", fmt::format("inactive_file {}\n", cached << 20));
  }

  bool has_room(int ranks, int64_t planned, int64_t copy) const {
    bool fits = false;
    on_threads(ranks, [&](World& world) {
      const bool mine = has_room_for_copy(planned << 20, copy << 20, world, root_.path());
      if (world.is_root()) fits = mine;
    });
    return fits;
  }

  std::string shortage(int ranks, int64_t needed, bool pinned) const {
    std::string text;
    on_threads(ranks, [&](World& world) {
      const std::string mine = host_shortage(needed << 20, pinned, world, root_.path());
      if (world.is_root()) text = mine;
    });
    return text;
  }

  ScratchFolder root_;
};

TEST_F(NodeMemory, CountsTheCopiesOfAllRanksAndNoSwap) {
  EXPECT_TRUE(has_room(2, 200, 150));
  EXPECT_FALSE(has_room(3, 200, 150));
  set_available(700);
  EXPECT_FALSE(has_room(2, 200, 150));
  // What the ranks hold already is not available, and is not needed again.
  root_.write("proc/self/status", "RssAnon: 204800 kB\n");
  set_available(500);
  EXPECT_TRUE(has_room(2, 200, 150));
}

TEST_F(NodeMemory, CountsWhatAControlGroupHoldsButNotItsCachedFiles) {
  set_group(500, 400, 390);
  EXPECT_TRUE(has_room(1, 200, 150));
  EXPECT_FALSE(has_room(2, 200, 150));
  set_group(500, 400, 10);
  EXPECT_FALSE(has_room(1, 200, 150));
}

TEST_F(NodeMemory, RefusesPinnedMemoryThatOnlySwapCouldHold) {
  EXPECT_EQ(shortage(3, 400, false), "");
  EXPECT_EQ(shortage(2, 400, true), "");
  EXPECT_THAT(shortage(3, 400, true), AllOf(HasSubstr("its 3 ranks"), HasSubstr("pinned")));
  set_group(500, 0, 0);
  EXPECT_THAT(shortage(2, 400, true), HasSubstr("control group"));
}

TEST(PlannedHostMemory, IsThatOfANodesRanksWithTwelveBytesAParameterForSaving) {
  const TinyProject project;
  for (const bool on_gpu : {false, true}) {
    const JobResult result = run_lockstep({"plan", project.config(), "--ranks", "2", "--json",
                                           "--set", on_gpu ? "run.device=cuda" : "run.device=cpu"});
    ASSERT_EQ(result.status, 0) << result.err;
    const nlohmann::json plan = nlohmann::json::parse(result.out);
    const int64_t ranks = 2 * plan[on_gpu ? "pinned_host_bytes" : "peak_bytes"].get<int64_t>();
    EXPECT_EQ(plan["node_host_bytes_without_copy"], ranks);
    EXPECT_EQ(plan["node_host_bytes"], ranks + 12 * plan["parameters"].get<int64_t>());
  }
}

}  // namespace
}  // namespace lockstep::testing
