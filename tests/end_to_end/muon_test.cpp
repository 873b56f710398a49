// Muon's arithmetic is compared with PyTorch's in tests/parity/.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

Settings reproducible_muon() {
  return {{"optim.name", "muon"},         {"optim.total_steps", "5"},  {"optim.grad_clip", "0.3"},
          {"train.reproducible", "true"}, {"train.precision", "bf16"}, {"train.steps", "5"}};
}

// Each step is a launch, so a wrong update, save or load on any of the layouts changes the hash.
TEST(Muon, GivesOneHashThoughEveryStepHasAnotherLayout) {
  const TinyProject project;
  const std::vector<std::pair<int, Settings>> launches = {
      {3, {{"parallel.zero_stage", "3"}, {"parallel.offload", "all"}}},
      {2, {{"parallel.zero_stage", "0"}}},
      {3, {{"parallel.zero_stage", "1"}, {"parallel.offload", "optimizer"}}},
      {2, {{"parallel.pipeline", "2"}}},
      {3, {{"parallel.zero_stage", "2"}, {"run.threads", "2"}}}};
  int step = 0;
  for (const auto& [ranks, layout] : launches) {
    const Settings one_more = with(layout, {{"train.steps", std::to_string(++step)}});
    project.train("moved", with(reproducible_muon(), one_more), {.ranks = ranks});
  }
  const RunRecord moved = project.record("moved");
  EXPECT_EQ(moved.event_steps("resume").size(), 4);
  EXPECT_EQ(moved.weights_hash(), project.train("unbroken", reproducible_muon()).weights_hash());
}

TEST(Muon, GivesOneHashOnEveryRankCountAtEveryStage) {
  if (std::getenv("LOCKSTEP_FULL_GRID") == nullptr) GTEST_SKIP() << "set LOCKSTEP_FULL_GRID";
  const TinyProject project;
  const std::string hash = project.train("reference", reproducible_muon()).weights_hash();
  for (int layout = 0; layout < 12; ++layout) {
    const Settings stage =
        with(reproducible_muon(), {{"parallel.zero_stage", std::to_string(layout % 4)}});
    const std::string name = fmt::format("ranks{}-stage{}", 1 + layout / 4, layout % 4);
    EXPECT_EQ(project.train(name, stage, {.ranks = 1 + layout / 4}).weights_hash(), hash) << name;
  }
}

TEST(Muon, ItsStateIsNotTakenForAdamWsNorItsKeysIgnored) {
  const TinyProject project;
  const RunRecord parent = project.train("parent", {{"optim.name", "muon"}});
  const auto refusal = [&](const std::string& run, const Settings& settings) {
    const JobResult result = project.try_train(run, with(settings, {{"train.steps", "4"}}));
    EXPECT_EQ(result.status, 2);
    return result.err;
  };
  EXPECT_THAT(refusal("parent", {}), HasSubstr(R"(optim.name was "muon", and is now "adamw")"));
  EXPECT_THAT(refusal("fork", {{"run.fork_from", parent.folder()}}),
              HasSubstr(R"(optim.name must be "muon")"));
  EXPECT_THAT(refusal("idle", {{"optim.muon.momentum", "0.9"}}),
              HasSubstr("optim.muon.momentum has no effect without optim.name: muon"));
}

}  // namespace
}  // namespace lockstep::testing
