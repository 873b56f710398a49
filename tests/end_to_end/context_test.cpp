// Whole runs under context parallelism, against one rank.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

class Context : public ::testing::Test {
 protected:
  struct Layout {
    int ranks;
    std::string parallel;
    Settings more;
  };

  // Rows of 29 tokens from documents of 3 to 47 have whole documents beside striped ones.
  void expect_one_ranks_result(const Settings& model, const std::vector<Layout>& layouts) {
    const Settings base = with(common_, model);
    const RunRecord plain = project_.train(std::to_string(runs_++), base);
    for (const auto& [ranks, parallel, more] : layouts) {
      SCOPED_TRACE(fmt::format("{} of {}", parallel, model));
      const Settings settings = with(with(base, more), {{"parallel", parallel}});
      const RunRecord run = project_.train(std::to_string(runs_++), settings, {.ranks = ranks});
      expect_matches(run, plain);
      EXPECT_NEAR(run.metric("valid_loss").back(), plain.metric("valid_loss").back(), 1e-5);
    }
  }

  std::string documents(const std::string& name, int shortest, int longest) const {
    std::vector<std::string> records(60);
    for (int i = 0; i < std::ssize(records); ++i) {
      records[i] = text_record(i, shortest + i * 7 % (longest - shortest + 1));
    }
    return project_.corpus(name, records);
  }

  TinyProject project_;
  int runs_ = 0;
  // Large weights make attention matter. A key's bias has next to no gradient, whose rounding a
  // small epsilon would blow up. The last validation row has fewer tokens than there are ranks.
  Settings common_ = {{"model.num_attention_heads", "2"},
                      {"model.head_dim", "10"},
                      {"model.initializer_range", "0.2"},
                      {"optim.eps", "1e-2"},
                      {"train.steps", "2"},
                      {"data.valid", project_.corpus("valid", {text_record(1, 30)})}};
  Settings sparse_ = {{"model.family", "qwen2_moe"},
                      {"model.num_experts", "5"},
                      {"model.num_experts_per_tok", "2"},
                      {"model.moe_intermediate_size", "8"},
                      {"model.shared_expert_intermediate_size", "8"},
                      {"model.router_aux_loss_coef", "0.1"}};
};

TEST_F(Context, LongShortAndMixedDocumentsGiveOneRanksResult) {
  for (const std::string& corpus :
       {documents("long", 300, 300), documents("short", 1, 9), documents("mixed", 1, 120)}) {
    expect_one_ranks_result({{"data.train", corpus}, {"data.seq_len", "150"}},
                            {{2, "{context: 2}"}, {3, "{context: 3}"}, {4, "{context: 4}"}});
  }
}

TEST_F(Context, ItWorksWithEveryOtherAxis) {
  expect_one_ranks_result(
      {{"model.dropout", "0.1"}, {"train.micro_batch", "2"}, {"train.global_batch", "5"}},
      {{4, "{context: 2, zero_stage: 3}", {{"train.recompute", "full"}}},
       {4, "{context: 4, shard_group: 2, zero_stage: 1}"},
       {6, "{context: 3, tensor: 2}", {{"train.recompute", "selective"}}},
       {4, "{context: 2, pipeline: 2}"}});
  expect_one_ranks_result(sparse_, {{4, "{context: 2, expert: 4}"}});
  expect_one_ranks_result(
      with(sparse_, {{"model.router_aux_loss_scope", "row"}, {"train.micro_batch", "3"}}),
      {{3, "{context: 3, expert: 3}"}});
}

TEST_F(Context, ItWorksWithEveryKindOfAttentionAndPosition) {
  common_.erase("model.head_dim");
  common_["model.hidden_size"] = "40";
  const Settings models[] = {
      {{"model.family", "gemma2"}, {"model.sliding_window", "5"}, {"model.head_dim", "10"}},
      {{"model.family", "mistral"}, {"model.sliding_window", "2"}},
      {{"model.family", "gpt2"}, {"model.num_key_value_heads", "2"}},
      {{"model.family", "deepseek_v3"},
       {"model.num_key_value_heads", "2"},
       {"model.kv_lora_rank", "12"}},
      {{"model.max_position_embeddings", "8"},
       {"model.rope_scaling", "{rope_type: dynamic, factor: 4}"}}};
  for (const Settings& model : models) expect_one_ranks_result(model, {{3, "{context: 3}"}});
}

TEST_F(Context, ItWorksWithDistillationAndDpo) {
  const std::string start = project_.train("start", common_).folder() / "model";
  expect_one_ranks_result({{"train.objective", "distill"}, {"distill.teacher", start}},
                          {{3, "{context: 3}"}});
  std::vector<std::string> pairs(40);
  for (size_t i = 0; i < pairs.size(); ++i) {
    pairs[i] = fmt::format(R"({{"prompt": "{}", "chosen": "{}", "rejected": "{}"}})",
                           std::string(1 + i % 3, 'c'), std::string(1 + i % 9, 'a'),
                           std::string(1 + i % 5, 'b'));
  }
  const std::string corpus = project_.corpus("pairs", pairs);
  expect_one_ranks_result({{"train.objective", "dpo"},
                           {"model.init_from", start},
                           {"data.train", corpus},
                           {"data.valid", corpus}},
                          {{4, "{context: 2, tensor: 2}"}});
}

TEST_F(Context, ARunResumesUnderAnotherDegreeAndKeepsItsBitsUnderTheSame) {
  const Settings exact =
      with(common_, {{"train.reproducible", "true"}, {"optim.total_steps", "2"}});
  const Settings halves = with(exact, {{"parallel.context", "2"}});
  const RunRecord two = project_.train("two", halves, {.ranks = 2});
  const Settings sharded = with(halves, {{"parallel.zero_stage", "3"}});
  EXPECT_EQ(project_.train("four", sharded, {.ranks = 4}).weights_hash(), two.weights_hash());

  project_.train("moved", with(exact, {{"parallel.context", "3"}, {"train.steps", "1"}}),
                 {.ranks = 3});
  expect_matches(project_.train("moved", exact), two);
  const JobResult replayed = run_lockstep({"replay", two.folder(), "--step", "2"});
  EXPECT_THAT(replayed.out, ::testing::HasSubstr("the run had parallel.context 2"));
  EXPECT_THAT(project_.try_train("refused", halves).err,
              ::testing::HasSubstr("--set parallel.context=1"));
}

TEST_F(Context, ItDividesActivationsAndSendsLittleForShortDocuments) {
  const Settings base = with(common_, {{"model.num_hidden_layers", "6"},
                                       {"data.seq_len", "512"},
                                       {"train.steps", "1"},
                                       {"train.global_batch", "1"}});
  const auto summary = [&](const std::string& corpus, int ranks) {
    const Settings settings = {{"data.train", corpus}, {"parallel.context", std::to_string(ranks)}};
    return project_.train(std::to_string(runs_++), with(base, settings), {.ranks = ranks})
        .json("summary.json");
  };
  const std::string long_ones = documents("long", 512, 512);
  const nlohmann::json striped = summary(long_ones, 3);
  EXPECT_LT(3 * striped.at("activation_bytes").get<double>(),
            1.15 * summary(long_ones, 1).at("activation_bytes").get<double>());

  // Keys and values of 10 fp32 values each, from two other ranks, and their gradients back.
  const int64_t all_gather = int64_t{6} * 2 * (512 / 3) * 2 * 20 * 4;
  const auto sent = [](const nlohmann::json& run) {
    return run.at("bytes_sent_by_axis").at("context").get<int64_t>();
  };
  EXPECT_GT(sent(striped), all_gather);
  EXPECT_LT(sent(summary(documents("short", 8, 40), 3)), all_gather / 10);
}

TEST_F(Context, TwoHostsWithExpertParallelismGiveOneRanksResult) {
  const Settings model = with(common_, sparse_);
  const JobResult result = project_.try_train(
      "hosts", with(model, {{"parallel", "{context: 4, expert: 4, zero_stage: 3}"}}),
      {.environment = {{"LOCKSTEP", LOCKSTEP_BINARY}, {"MPIRUN", LOCKSTEP_MPIRUN}},
       .binary = LOCKSTEP_TWO_HOSTS});
  if (result.status == 77) GTEST_SKIP() << "network namespaces cannot be made: " << result.err;
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_GT(project_.record("hosts").summary_number("bytes_between_nodes"), 0);
  expect_matches(project_.record("hosts"), project_.train("plain", model));
}

}  // namespace
}  // namespace lockstep::testing
