// With train.reproducible the layout does not change a bit of the weights.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

constexpr std::array kRecompute = {"none", "selective", "full"};
constexpr std::array kOffload = {"none", "optimizer", "all"};

struct Layout {
  int ranks = 1;
  int stage = 0;
  int threads = 1;
  int recompute = 0;
  int offload = 0;

  std::string name() const {
    return fmt::format("ranks{}-stage{}-threads{}-recompute_{}-offload_{}", ranks, stage, threads,
                       kRecompute.at(recompute), kOffload.at(offload));
  }

  Settings settings() const {
    return {{"parallel.zero_stage", std::to_string(stage)},
            {"run.threads", std::to_string(threads)},
            {"train.recompute", kRecompute.at(recompute)},
            {"parallel.offload", kOffload.at(offload)}};
  }
};

// Columns of an orthogonal array over the field of four elements: in its 16 rows every value of
// each setting meets every value of each other one.
std::vector<Layout> covering_sample(int ranks) {
  constexpr std::array kTwice = {0, 2, 3, 1};
  constexpr std::array kThrice = {0, 3, 1, 2};
  std::vector<Layout> layouts(4);
  const int row = ranks - 1;
  for (int stage = 0; stage < 4; ++stage) {
    layouts[stage] = {.ranks = ranks,
                      .stage = stage,
                      .threads = 1 + (row ^ stage) % 3,
                      .recompute = (row ^ kTwice.at(stage)) % 3,
                      .offload = (row ^ kThrice.at(stage)) % 3};
  }
  return layouts;
}

std::vector<Layout> full_grid(int ranks) {
  std::vector<Layout> layouts(size_t{4} * 3 * 3 * 3);
  for (int i = 0; i < std::ssize(layouts); ++i) {
    layouts[i] = {ranks, i % 4, 1 + i / 4 % 3, i / 12 % 3, i / 36};
  }
  return layouts;
}

// Seven micro-batches, the last of them short. Rows are long enough to be cut among threads.
Settings reproducible(const std::string& precision) {
  return {{"train.reproducible", "true"},
          {"train.precision", precision},
          {"train.global_batch", "13"},
          {"train.micro_batch", "2"},
          {"data.seq_len", "149"},
          {"model.dropout", "0.1"},
          {"model.tie_word_embeddings", "true"},
          {"optim.grad_clip", "0.3"},
          {"optim.loss_scale.initial", "1024"}};
}

void expect_same_bits(const RunRecord& run, const RunRecord& reference) {
  EXPECT_THAT(reference.metric("skipped"), ::testing::Each(0));
  EXPECT_EQ(run.weights_hash(), reference.weights_hash());
  EXPECT_EQ(run.metric("loss"), reference.metric("loss"));
  EXPECT_EQ(run.metric("grad_norm"), reference.metric("grad_norm"));
}

const auto kPrecisions = ::testing::Values("fp32", "bf16", "fp16");

class AnyLayout : public ::testing::TestWithParam<std::tuple<std::string, int>> {};

INSTANTIATE_TEST_SUITE_P(SameBits, AnyLayout,
                         ::testing::Combine(kPrecisions, ::testing::Range(1, 5)));

TEST_P(AnyLayout, GivesOneHash) {
  const auto& [precision, ranks] = GetParam();
  const TinyProject project;
  const Settings settings = reproducible(precision);
  const RunRecord reference = project.train("reference", settings);
  const bool full = std::getenv("LOCKSTEP_FULL_GRID") != nullptr;
  for (const Layout& layout : full ? full_grid(ranks) : covering_sample(ranks)) {
    SCOPED_TRACE(layout.name());
    expect_same_bits(
        project.train(layout.name(), with(settings, layout.settings()), {.ranks = ranks}),
        reference);
  }
}

class EachPrecision : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(SameBits, EachPrecision, kPrecisions);

TEST_P(EachPrecision, HoldAfterStoppingOnTwoRanksAndGoingOnWithThreeThenOne) {
  const TinyProject project;
  const Settings settings = with(reproducible(GetParam()), {{"optim.total_steps", "1000"}});
  const RunRecord moved = project.record("moved");
  for (const Layout& layout : {Layout{.ranks = 2, .stage = 3}, Layout{.ranks = 3, .stage = 1}}) {
    const int64_t before = moved.steps_logged();
    const Settings endless = with(layout.settings(), {{"train.steps", "1000000"}});
    const Job job(project.train_arguments("moved", with(settings, endless)),
                  {.ranks = layout.ranks});
    ASSERT_TRUE(job.wait_until([&] { return moved.steps_logged() > before; })) << job.wait().err;
    job.signal(SIGUSR1);
    const JobResult result = job.wait();
    ASSERT_EQ(result.status, 75) << result.err;
  }
  const Settings to_the_end =
      with(settings, {{"train.steps", std::to_string(moved.steps_logged() + 2)}});
  project.train("moved", to_the_end);
  EXPECT_EQ(moved.event_steps("resume").size(), 2);
  expect_same_bits(moved, project.train("unbroken", to_the_end));
}

TEST_P(EachPrecision, HoldWhenRecomputeDrawsDropoutAgain) {
  const TinyProject project;
  const Settings dropout = with(reproducible(GetParam()), {{"train.reproducible", "false"}});
  const RunRecord kept = project.train("kept", dropout);
  for (const std::string mode : {"selective", "full"}) {
    SCOPED_TRACE(mode);
    const Settings all = with(dropout, {{"train.recompute", mode}});
    expect_same_bits(project.train(mode, all), kept);
    expect_same_bits(project.train(mode + "-first", with(all, {{"train.recompute_layers", "1"}})),
                     kept);
  }
}

TEST(SameBits, HoldForBalancedExpertsAcrossKillsAndExpertDegrees) {
  const TinyProject project;
  const Settings settings =
      with(reproducible("bf16"), {{"model.family", "qwen2_moe"},
                                  {"model.num_experts", "5"},
                                  {"model.num_experts_per_tok", "2"},
                                  {"model.moe_intermediate_size", "13"},
                                  {"model.shared_expert_intermediate_size", "7"},
                                  {"model.router_aux_loss_coef", "0.05"},
                                  {"model.router_z_loss_coef", "0.001"},
                                  {"data.seq_len", "29"},
                                  {"optim.total_steps", "1000"},
                                  {"checkpoint.every", "2"}});
  const RunRecord moved = project.record("moved");
  for (const auto& [layout, degree] : {std::pair{Layout{.ranks = 4, .stage = 3}, "2"},
                                       {Layout{.ranks = 3, .stage = 1, .recompute = 2}, "3"}}) {
    const size_t before = moved.event_steps("checkpoint").size();
    const Settings endless =
        with(layout.settings(), {{"train.steps", "1000000"}, {"parallel.expert", degree}});
    const Job job(project.train_arguments("moved", with(settings, endless)),
                  {.ranks = layout.ranks});
    ASSERT_TRUE(job.wait_until([&] { return moved.event_steps("checkpoint").size() > before; }))
        << job.wait().err;
    job.kill_all();
  }
  const Settings to_the_end =
      with(settings, {{"train.steps", std::to_string(moved.steps_logged() + 2)}});
  project.train("moved", to_the_end);
  EXPECT_EQ(moved.event_steps("resume").size(), 2);
  const RunRecord unbroken = project.train("unbroken", to_the_end);
  expect_same_bits(moved, unbroken);
  EXPECT_EQ(moved.metric("aux_loss"), unbroken.metric("aux_loss"));
}

TEST(SameBits, TheHashSeesSeedDropoutAndRate) {
  const TinyProject project;
  const Settings settings = reproducible("fp32");
  const std::string hash = project.train("reference", settings).weights_hash();
  for (const auto& [key, value] :
       Settings{{"run.seed", "1"}, {"model.dropout", "0"}, {"optim.lr", "3.001e-3"}}) {
    EXPECT_NE(project.train(key, with(settings, {{key, value}})).weights_hash(), hash) << key;
  }
}

}  // namespace
}  // namespace lockstep::testing
