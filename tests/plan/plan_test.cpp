#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

const Settings kLlama70b = {{"run.device", "cuda"},
                            {"model.vocab_size", "128256"},
                            {"model.hidden_size", "8192"},
                            {"model.intermediate_size", "28672"},
                            {"model.num_hidden_layers", "80"},
                            {"model.num_attention_heads", "64"},
                            {"model.num_key_value_heads", "8"},
                            {"data.seq_len", "4096"},
                            {"data.train", "[]"},
                            {"train.global_batch", "2048"},
                            {"train.precision", "bf16"}};

const Settings kSparse = {{"model.family", "mixtral"}, {"model.num_local_experts", "6"}};

class Planning : public ::testing::Test {
 protected:
  JobResult try_plan(int ranks, const Settings& settings, std::vector<std::string> flags) const {
    std::vector<std::string> words = project.train_arguments("unused", settings);
    words[0] = "plan";
    flags.insert(flags.end(), {"--ranks", std::to_string(ranks)});
    words.insert(words.end(), flags.begin(), flags.end());
    return run_lockstep(words);
  }

  nlohmann::json plan(int ranks, const Settings& settings,
                      std::vector<std::string> flags = {}) const {
    flags.emplace_back("--json");
    const JobResult result = try_plan(ranks, settings, flags);
    EXPECT_EQ(result.status, 0) << result.err;
    return nlohmann::json::parse(result.out);
  }

  TinyProject project;
};

// Those with many rows a step are extrapolated from two shorter steps.
TEST_F(Planning, AgreesWithWhatRunsMeasure) {
  const std::string teacher = project.train("teacher").folder();
  const std::vector<std::pair<int, Settings>> cases = {
      {1, {{"train.global_batch", "40"}, {"data.valid", "[" + teacher + "/../train.jsonl]"}}},
      {3, {{"parallel.zero_stage", "0"}, {"train.recompute", "selective"}}},
      {2,
       {{"parallel.zero_stage", "3"}, {"train.precision", "bf16"}, {"train.global_batch", "27"}}},
      {3, {{"parallel.offload", "all"}, {"train.recompute", "full"}, {"train.micro_batch", "2"}}},
      {2, {{"parallel.pipeline", "2"}, {"train.global_batch", "23"}}},
      {3, {{"parallel.tensor", "3"}}},
      {3, {{"optim.name", "muon"}, {"parallel.zero_stage", "0"}}},
      {2, with(kSparse, {{"train.global_batch", "23"}})},
      {2, {{"train.objective", "distill"}, {"distill.teacher", teacher}}},
      {2, {{"model.init_from", teacher}, {"lora.rank", "4"}}}};
  int number = 0;
  for (const auto& [ranks, settings] : cases) {
    SCOPED_TRACE(++number);
    const RunRecord run = project.train(std::to_string(number), settings, {.ranks = ranks});
    const nlohmann::json planned = plan(ranks, settings);
    const double peak = run.summary_number("peak_bytes");
    EXPECT_NEAR(planned["peak_bytes"], peak, 0.01 * peak);
    EXPECT_EQ(planned["state_bytes"], run.summary_number("state_bytes"));
    EXPECT_EQ(planned["bytes_sent"], run.summary_number("bytes_sent"));
  }
}

TEST_F(Planning, CountsSeventyBillionParametersExactly) {
  constexpr int64_t kParameters = 70'553'706'496;
  constexpr int64_t kEmbedding = int64_t{128'256} * 8192;
  const nlohmann::json planned = plan(512, with(kLlama70b, {{"parallel.zero_stage", "3"}}));
  EXPECT_EQ(planned["parameters"], kParameters);
  EXPECT_EQ(planned["checkpoint_bytes"], 12 * kParameters);
  EXPECT_EQ(planned["kv_cache_bytes_per_token"], 80 * 2 * 8 * 128 * 2);
  EXPECT_EQ(planned["other_flops_per_token"],
            6.0 * (kParameters - kEmbedding - 161 * int64_t{8192}));
  EXPECT_EQ(planned["attention_flops_per_token"], 6.0 * 80 * 8192 * 4097);
  EXPECT_NEAR(planned["state_bytes"], 18.0 * kParameters / 512, 1e-4 * 18 * kParameters / 512);

  // Four micro-batches, each of which gathers 2-byte weights twice and reduces 4-byte gradients.
  const double sent = planned["bytes_sent"];
  EXPECT_NEAR(sent, 4.0 * 8 * kParameters, 0.015 * sent);
  // The rings leave each node once, and its eight ranks share that.
  EXPECT_NEAR(planned["bytes_between_nodes"], sent / 8, 1e-6 * sent);
  EXPECT_NEAR(planned["bytes_out_of_node"], sent, 1e-6 * sent);
  EXPECT_FALSE(std::filesystem::exists(project.folder() / "unused"));
}

TEST_F(Planning, MemoryGivesSettingsThatThenFit) {
  const Settings tall = {
      {"model.num_hidden_layers", "6"}, {"data.seq_len", "256"}, {"train.steps", "1"}};
  const int64_t limit = plan(2, tall)["peak_bytes"].get<int64_t>() * 2 / 3;
  const JobResult found = try_plan(2, tall, {"--memory", std::to_string(limit)});
  ASSERT_EQ(found.status, 0) << found.err;

  std::vector<std::string> words = project.train_arguments("fitted", tall);
  words[1] = project.folder().write("fitted.yaml", "extends: tiny.yaml\n" + found.out);
  ASSERT_EQ(run_lockstep(words, {.ranks = 2}).status, 0);
  EXPECT_LE(project.record("fitted").summary_number("peak_bytes"), limit);

  const nlohmann::json roomy = plan(2, tall, {"--memory", "1 GiB"});
  EXPECT_EQ(roomy["memory_bytes"], 1 << 30);
  EXPECT_EQ(roomy["settings"]["train"]["recompute"], "none");
}

TEST_F(Planning, SpreadsExpertsWhereTheirWeightsWouldCostMoreToSendThanTheTokens) {
  const Settings large = with(
      with(kLlama70b, kSparse),
      {{"run.peak_tflops", "null"}, {"model.num_hidden_layers", "1"}, {"train.global_batch", "3"}});
  const nlohmann::json found = plan(3, large, {"--memory", "80GB"});
  EXPECT_EQ(found["settings"]["parallel"]["expert"], 3);
  EXPECT_GT(found["bytes_sent_by_axis"]["expert"], 0);
  constexpr int64_t kExpert = int64_t{3} * 8192 * 28672;
  EXPECT_EQ(found["active_parameters"], found["parameters"].get<int64_t>() - 4 * kExpert);
}

TEST_F(Planning, AdvisesASturdyLayoutOverAFasterOneThatLoadsTheNetwork) {
  const Settings small = with(kLlama70b, {{"run.peak_tflops", "null"},
                                          {"model.vocab_size", "1024"},
                                          {"model.num_hidden_layers", "8"},
                                          {"train.global_batch", "64"}});
  const nlohmann::json best =
      plan(4, small, {"--ranks-per-node", "1", "--memory", "80GB", "--any-layout"});
  const double seconds = best["estimated_step_seconds"];
  ASSERT_EQ(best["alternatives"].size(), 3);
  int faster = 0;
  for (const nlohmann::json& other : best["alternatives"]) {
    EXPECT_NE(other["layout"], best["layout"]);
    EXPECT_LE(other["peak_bytes"].get<double>() + other["reserve_bytes"].get<double>(), 80e9);
    if (other["estimated_step_seconds"] >= seconds) continue;
    ++faster;
    EXPECT_GT(other["estimated_step_seconds"], seconds / 1.1);
    EXPECT_GT(other["bytes_between_nodes"], best["bytes_between_nodes"]);
  }
  EXPECT_GT(faster, 0);
  const double flops = best["flops_per_token"].get<double>() * 64 * 4096;
  EXPECT_DOUBLE_EQ(best["estimated_mfu"], flops / (seconds * 4 * 989e12));
  EXPECT_DOUBLE_EQ(best["estimated_gpu_hours"], 4 * best["estimated_run_hours"].get<double>());
}

TEST_F(Planning, SplitsRowsThatNoRankCouldHold) {
  const Settings rows = with(
      kLlama70b,
      {{"model.num_hidden_layers", "2"}, {"data.seq_len", "524288"}, {"train.global_batch", "8"}});
  EXPECT_GT(plan(8, rows, {"--memory", "80GB"})["settings"]["parallel"]["context"], 1);
}

TEST(LargeConfigs, FitH100sWithoutOffload) {
  for (const auto& [name, ranks] : {std::pair{"llama3-8b-128k-8gpu", "8"},
                                    {"llama3-8b-1m-64gpu", "64"},
                                    {"llama3-70b-64gpu", "64"}}) {
    const std::string config = LOCKSTEP_SOURCE_DIR "/configs/" + std::string(name) + ".yaml";
    const auto planned =
        nlohmann::json::parse(run_lockstep({"plan", config, "--ranks", ranks, "--json"}).out);
    EXPECT_LE(planned["peak_bytes"].get<double>() + planned["reserve_bytes"].get<double>(), 80e9);
    EXPECT_EQ(planned["offloaded_bytes"], 0) << name;
  }
}

// Within a node, these exchanges take far less time than the products that they serve.
TEST(LargeConfigs, TensorAndExpertTrafficAddLittleToAStep) {
  const auto seconds = [](const std::string& name, const std::string& setting) {
    const std::string config = LOCKSTEP_SOURCE_DIR "/configs/" + name + ".yaml";
    const JobResult plan =
        run_lockstep({"plan", config, "--ranks", "8", "--json", "--set", setting});
    return nlohmann::json::parse(plan.out)["estimated_step_seconds"].get<double>();
  };
  EXPECT_LT(seconds("llama3-8b-8gpu", "parallel.tensor=2"),
            1.3 * seconds("llama3-8b-8gpu", "parallel.tensor=1"));
  EXPECT_LT(seconds("qwen3-30b-a3b-8gpu", "parallel.expert=8"),
            1.3 * seconds("qwen3-30b-a3b-8gpu", "parallel.expert=1"));
}

TEST_F(Planning, RefusesWhatHasNoAnswer) {
  const std::vector<std::pair<JobResult, std::string>> cases = {
      {try_plan(1, kLlama70b, {"--memory", "8GB"}), "nothing fits"},
      {try_plan(1, {}, {"--memory", "80 gigs"}), "--memory"},
      {try_plan(0, {}, {}), "--ranks"},
      {try_plan(3, {{"parallel.pipeline", "2"}}, {}), "parallel.pipeline"}};
  for (const auto& [result, cause] : cases) {
    EXPECT_EQ(result.status, 2) << cause;
    EXPECT_THAT(result.err, HasSubstr(cause));
  }
}

TEST_F(Planning, TrainRefusesWhatCannotFitBeforeItReadsOrWritesAnything) {
  const JobResult result = project.try_train("huge",
                                             with(kLlama70b, {{"run.device", "cpu"},
                                                              {"model.hidden_size", "262144"},
                                                              {"data.train", "[absent.jsonl]"}}),
                                             {.ranks = 2});
  EXPECT_EQ(result.status, 2);
  EXPECT_EQ(count_occurrences(result.err, "cannot fit: its 2 ranks"), 1) << result.err;
  EXPECT_FALSE(std::filesystem::exists(project.folder() / "huge"));
}

}  // namespace
}  // namespace lockstep::testing
