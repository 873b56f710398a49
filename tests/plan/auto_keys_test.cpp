// Runs whose micro-batch and ZeRO stage the planner chooses.
#include <gmock/gmock.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/file.h"
#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

const Settings kBothAuto = {{"train.micro_batch", "auto"}, {"parallel.zero_stage", "auto"}};

nlohmann::json json_of(std::vector<std::string> words, const Launch& launch = {}) {
  words.emplace_back("--json");
  const JobResult result = run_lockstep(words, launch);
  EXPECT_EQ(result.status, 0) << result.err;
  return nlohmann::json::parse(result.out);
}

TEST(AutoKeys, AreTheDefaultOfNewRunsOnly) {
  const TinyProject project;
  const std::string config = project.folder().write(
      "bare.yaml",
      "run: {device: cuda}\n"
      "model: {hidden_size: 1024, num_hidden_layers: 2, num_attention_heads: 8}\n"
      "data: {seq_len: 1024}\n"
      "train: {global_batch: 1024}\n");
  const auto settings = [&](const std::string& change) {
    const auto all = json_of({"plan", config, "--ranks", "2", "--set", change}).at("settings");
    return std::pair<int, int>(all["train"]["micro_batch"], all["parallel"]["zero_stage"]);
  };
  EXPECT_THAT(settings("run.seed=1"), ::testing::Pair(::testing::Gt(4), 1));
  EXPECT_EQ(settings("run.defaults_version=1"), std::pair(1, 2));
  EXPECT_EQ(settings("train.reproducible=true"), std::pair(1, 2));
}

TEST(AutoKeys, SpareASparseModelItsCountingPass) {
  const auto all =
      json_of({"plan", LOCKSTEP_SOURCE_DIR "/configs/demo-moe.yaml", "--set", "run.device=cpu"});
  EXPECT_EQ(all["settings"]["train"]["micro_batch"], 16);
}

TEST(AutoKeys, GiveWhatPlanSaysAndChangeNoMaths) {
  const TinyProject project;
  const RunRecord run = project.train("auto", kBothAuto, {.ranks = 2});
  EXPECT_GT(run.summary_number("micro_batch"), 1);
  expect_matches(run, project.train("plain"));

  std::vector<std::string> words = project.train_arguments("unused", kBothAuto);
  words[0] = "plan";
  words.insert(words.end(), {"--ranks", "2"});
  const nlohmann::json planned = json_of(words);
  EXPECT_EQ(planned["settings"]["train"]["micro_batch"], run.summary_number("micro_batch"));
  EXPECT_EQ(planned["settings"]["parallel"]["zero_stage"], run.summary_number("zero_stage"));
  EXPECT_EQ(planned["bytes_sent"], run.summary_number("bytes_sent"));
}

TEST(AutoKeys, SendGradientsOnceHoweverManyMicroBatchesAStepHas) {
  const TinyProject project;
  const auto sent = [&](const std::string& rows) {
    const Settings settings = {
        {"parallel.zero_stage", "auto"}, {"train.global_batch", rows}, {"train.steps", "1"}};
    return project.train(rows, settings, {.ranks = 2}).summary_number("bytes_sent");
  };
  EXPECT_EQ(sent("8"), sent("2"));
}

TEST(AutoKeys, AreChosenAgainOnOtherRanksWhileReplayKeepsEachLaunchsOwn) {
  const TinyProject project;
  const Settings settings = with(kBothAuto, {{"optim.total_steps", "3"}});
  const RunRecord run = project.train("run", with(settings, {{"train.steps", "2"}}));
  const double first = run.summary_number("micro_batch");
  EXPECT_THAT(read_file(run.folder() / "config.yaml", 1 << 20), HasSubstr("micro_batch: \"auto\""));
  project.train("run", settings, {.ranks = 3});
  EXPECT_LT(run.summary_number("micro_batch"), first);
  expect_matches(run, project.train("plain"));

  const nlohmann::json launches = run.json("run.json").at("launches");
  EXPECT_EQ(launches.front().at("settings").at("train.micro_batch"), first);
  for (const auto& [step, ranks] : {std::pair{2, 1}, {3, 3}}) {
    const nlohmann::json replayed =
        json_of({"replay", run.folder(), "--step", std::to_string(step)}, {.ranks = ranks});
    EXPECT_EQ(replayed.at("grad_norm"), run.metric("grad_norm").at(step - 1)) << step;
  }
}

TEST(Traces, HaveTheFirstRanksKernelsAndChangeNoBit) {
  const TinyProject project;
  const Settings biased = {{"model.family", "gpt2"}, {"model.num_key_value_heads", "3"}};
  const RunRecord run =
      project.train("traced", with(biased, {{"monitor.trace_steps", "[2]"}}), {.ranks = 2});
  EXPECT_EQ(run.weights_hash(), project.train("plain", biased, {.ranks = 2}).weights_hash());
  const nlohmann::json spans = run.json("traces/step-2.json").at("traceEvents");
  const auto attention_calls = [&](int rank) {
    return std::count_if(spans.begin(), spans.end(), [&](const nlohmann::json& span) {
      return span["name"] == "kernel attention_forward" && span["pid"] == rank + 1;
    });
  };
  // Four of the step's seven rows, through two layers.
  EXPECT_EQ(attention_calls(0), 8);
  EXPECT_EQ(attention_calls(1), 0);
}

}  // namespace
}  // namespace lockstep::testing
