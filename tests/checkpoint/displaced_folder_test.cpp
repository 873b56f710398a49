// A live run's folder is moved or deleted, and another run takes its name.
#include "tests/checkpoint/fake_run.h"
#include "tests/checkpoint/real_run.h"
#include "train/loop/run_exports.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class DisplacedFolder : public RealRun {
 protected:
  // The first job saves and prunes at every step, so it is usually frozen in the middle of that.
  JobResult displace(int ranks, const std::function<void()>& how) {
    const Job first =
        launch(ranks, with(endless_, {{"checkpoint.every", "1"}, {"checkpoint.keep", "1"}}));
    wait_past(first, 3);
    const auto signal_all = [&](int number) {
      if (ranks == 1) return first.signal(number);
      for (int rank = 0; rank < ranks; ++rank) first.signal_rank(rank, number);
    };
    signal_all(SIGSTOP);
    how();
    train(1, with(steps(3), {{"run.seed", "1"}, {"checkpoint.every", "1"}}));
    const auto seconds = snapshot(run_.folder());
    signal_all(SIGCONT);
    JobResult result = first.wait();
    EXPECT_TRUE(snapshot(run_.folder()) == seconds) << "the second run's files were touched";
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, Not(HasSubstr("/proc/")));
    return result;
  }
};

TEST_F(DisplacedFolder, AMovedRunSavesInItsNewPlaceAndGoesOnThere) {
  const RunRecord moved = project_.record("moved");
  const JobResult result = displace(2, [&] { fs::rename(run_.folder(), moved.folder()); });
  EXPECT_EQ(count_occurrences(result.err, "was moved to"), 1) << result.err;
  const int64_t step = moved.steps_logged();
  EXPECT_THAT(names_in(moved.folder() / "checkpoints"), ElementsAre(fmt::format("step-{}", step)));
  const Settings more = settings(steps(step + 1));
  EXPECT_EQ(project_.train("moved", more).weights_hash(),
            project_.train("unbroken", more).weights_hash());
}

TEST_F(DisplacedFolder, ADeletedRunEndsAndSaysWhy) {
  EXPECT_THAT(displace(1, [&] { fs::remove_all(run_.folder()); }).err, HasSubstr("was deleted"));
}

TEST_F(FakeRun, AJobWhoseFolderWasEmptiedSavesNothingInIt) {
  std::map<fs::path, std::string> seconds;
  job_.before_step = [&](int64_t step) {
    if (step != 2) return;
    for (const std::string& name : names_in(dir_)) fs::remove_all(dir_ / name);
    go(FakeJob(dir_), 1, 1);
    seconds = snapshot(dir_);
  };
  job_.config.checkpoint.keep = 1;
  EXPECT_THAT(job_.run(2, 9).error, AllOf(HasSubstr(dir_.string()), HasSubstr("was deleted")));
  EXPECT_TRUE(snapshot(dir_) == seconds);
}

TEST_F(DisplacedFolder, AnErrorNamesTheFileByTheRunsOwnPath) {
  train(1, steps(2));
  fs::create_directories(run_.folder() / "summary.json.partial");
  const JobResult result = try_train(1, steps(3));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr((run_.folder() / "summary.json.partial").string()));
}

TEST_F(FakeRun, AnExportFollowsTheFolderThatIsHeld) {
  go(job_, 1, 2);
  const auto world = make_single_world();
  const RunFolder folder(dir_, *world);
  fs::rename(dir_, scratch_ / "moved");
  go(job_, 1, 2);
  const auto seconds = snapshot(dir_);
  export_final_model(folder, 2, *world);
  EXPECT_TRUE(fs::exists(scratch_ / "moved/model/model.safetensors"));
  EXPECT_TRUE(snapshot(dir_) == seconds);
}

}  // namespace
}  // namespace lockstep::testing
