#include "monitor/logs/run_folder.h"

#include <gmock/gmock.h>

#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "tests/checkpoint/fake_job.h"
#include "tests/checkpoint/tampering.h"
#include "tests/end_to_end/harness/run_record.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class RunFolderFiles : public ::testing::Test {
 protected:
  RunFolder open(int64_t kept_step) {
    RunFolder folder(scratch_.path(), *world_);
    folder.begin(kept_step, "a: 1\n");
    return folder;
  }

  std::string text(const char* name) const { return contents_of(scratch_ / name); }

  static std::string lines(std::initializer_list<int> steps) {
    std::string all;
    for (const int step : steps) all += fmt::format("{{\"step\": {}}}\n", step);
    return all;
  }

  ScratchFolder scratch_;
  std::unique_ptr<World> world_ = make_single_world();
};

TEST_F(RunFolderFiles, WritesStrictJson) {
  RunFolder folder = open(0);
  StepMetrics metrics{1, NAN, INFINITY, 1e-5, 7, 2, 0.5, 1024, true};
  metrics.valid_loss = 0.1;
  folder.record(metrics);
  folder.event(1, "note", {{"text", std::string("a\"\n\xff")}, {"list", JsonText{"[1]"}}});
  EXPECT_EQ(text("metrics.jsonl"),
            R"({"step": 1, "loss": null, "grad_norm": null, "lr": 1e-05, "tokens": 7, )"
            R"("tokens_per_s": 2.0, "mfu": 0.5, "loss_scale": 1024.0, "skipped": true, )"
            R"("valid_loss": 0.1, "valid_loss_by_source": {}, "step_seconds": 0.0})"
            "\n");
  EXPECT_EQ(text("events.jsonl"),
            "{\"step\": 1, \"kind\": \"note\", \"text\": \"a\\\"\\n\uFFFD\", \"list\": [1]}\n");
}

TEST_F(RunFolderFiles, FloatsRoundTrip) {
  RunFolder folder = open(0);
  std::vector<double> losses;
  for (int step = 1; step <= 200; ++step) {
    losses.push_back(std::ldexp(static_cast<double>(mix64(step)), 7 * step - 800));
    folder.record({.step = step, .loss = losses.back()});
  }
  EXPECT_EQ(RunRecord(scratch_.path()).metric("loss"), losses);
}

TEST_F(RunFolderFiles, MovesUndoneLinesAndDropsTornOnes) {
  scratch_.write("metrics.jsonl", lines({1, 2, 3, 4}) + "{\"step\": 5, \"lo");
  scratch_.write("abandoned.jsonl", lines({9}));
  scratch_.write("events.jsonl", lines({4, 2}) + std::string(9, '\0'));
  open(2).record({.step = 3});
  EXPECT_THAT(RunRecord(scratch_.path()).metric("step"), ElementsAre(1, 2, 3));
  EXPECT_EQ(text("abandoned.jsonl"), lines({9, 3, 4}));
  EXPECT_EQ(text("events.jsonl"), lines({4, 2}));
}

TEST_F(RunFolderFiles, MovesLinesOnceIfKilledInBetween) {
  scratch_.write("metrics.jsonl", lines({1, 2, 3}));
  scratch_.write("abandoned.jsonl", lines({2, 3}));
  open(1);
  EXPECT_EQ(text("metrics.jsonl"), lines({1}));
  EXPECT_EQ(text("abandoned.jsonl"), lines({2, 3}));
}

TEST_F(RunFolderFiles, CutsALogOfManyBlocksAtItsLine) {
  std::string kept;
  std::string undone;
  for (int step = 1; step <= 12'000; ++step) (step <= 5000 ? kept : undone) += lines({step});
  scratch_.write("metrics.jsonl", kept + undone);
  scratch_.write("abandoned.jsonl", undone + lines({1}));
  open(5000);
  EXPECT_TRUE(text("metrics.jsonl") == kept);
  EXPECT_TRUE(text("abandoned.jsonl") == undone + lines({1}) + undone);
}

TEST_F(RunFolderFiles, EndsALastLineThatLacksOnlyItsEnd) {
  scratch_.write("metrics.jsonl", "{\"step\": 1}");
  open(1);
  EXPECT_EQ(text("metrics.jsonl"), lines({1}));
}

TEST_F(RunFolderFiles, HasNoSummaryWhileTraining) {
  open(0).write_summary({.steps = 4});
  EXPECT_EQ(RunFolder(scratch_.path(), *world_).finished_steps(), 4);
  EXPECT_EQ(open(4).finished_steps(), std::nullopt);
}

TEST_F(RunFolderFiles, StaysLockedUntilTheLastRankHasGone) {
  std::optional<RunFolder> lingering;
  on_threads(2, [&](World& world) {
    RunFolder folder(scratch_.path(), world);
    if (!world.is_root()) lingering = std::move(folder);
  });
  EXPECT_THAT([&] { open(0); }, ::testing::ThrowsMessage<InputError>(HasSubstr("another job")));
  lingering.reset();
  EXPECT_NO_THROW(open(0));
}

TEST_F(RunFolderFiles, IsRefusedUnlessEveryRankSeesIt) {
  scratch_.write("1/.lock", "0123456789abcdef");  // as another node's own disk may hold
  const auto errors = on_threads(2, [&](World& world) {
    const RunFolder folder(scratch_ / std::to_string(world.rank()), world);
  });
  EXPECT_THAT(errors, Each(HasSubstr("rank 1 does not see the folder")));
}

}  // namespace
}  // namespace lockstep::testing
