// What LoRA trains beside its adapters, and their dropout.
#include <cmath>

#include "tests/fine_tuning/tuning_project.h"

namespace lockstep::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

const Settings kRankFour = {{"lora.rank", "4"}};
const BaseModel kZeroMarkers = {.vocab_size = 263, .zero_rows = {258, 259, 260, 261, 262}};

class Lora : public FineTuning {
 protected:
  json trained_rows(const std::string& run) const {
    return project_.record(run).json("run.json")["settings"]["lora.trainable_token_indices"];
  }
};

TEST_F(Lora, LearnsToStopAtAnUntrainedMarker) {
  const Settings settings = {
      {"lora.rank", "8"}, {"train.steps", "60"}, {"train.global_batch", "1"}};
  for (const bool tied : {true, false}) {
    SCOPED_TRACE(tied);
    BaseModel base = kZeroMarkers;
    base.tied = tied;
    write_base(base);
    const std::string run = tied ? "tied" : "untied";
    const json config = project_.train(run, settings).json("adapter/adapter_config.json");
    json rows = {{"embed_tokens", {kImStart, kImEnd}}};
    if (!tied) rows["lm_head"] = rows["embed_tokens"];
    EXPECT_EQ(config["trainable_token_indices"], rows);
    const json reply = reply_of(run + "/adapter");
    EXPECT_EQ(reply["text"], "Ho");
    EXPECT_EQ(reply["finish"], "stop");
    EXPECT_EQ(row_of(run + "/model", kEmbeddingTable, 70), row_of("base", kEmbeddingTable, 70));
  }
  project_.train("frozen", with(settings, {{"lora.trainable_token_indices", "[]"}}));
  EXPECT_EQ(reply_of("frozen")["finish"], "length");
}

TEST_F(Lora, TrainsOnlyRowsThatTrainingHasNotSetApart) {
  const Settings brief = with(kRankFour, {{"train.steps", "1"}});
  write_base({});
  EXPECT_FALSE(project_.train("apart", brief)
                   .json("adapter/adapter_config.json")
                   .contains("trainable_token_indices"));

  // The template writes no <|tool|>, but any text may hold <word>.
  write_base(
      {.vocab_size = 263,
       .equal_rows = {kImEnd, 260, 261},
       .more_tokens = R"(, {"content": "<|tool|>", "special": true}, {"content": "<word>"})"});
  project_.train("twins", brief);
  EXPECT_EQ(trained_rows("twins"), json({kImEnd, 261}));
}

TEST_F(Lora, ARunKeepsItsRowsAndAnEarlierOneHasNone) {
  write_base(kZeroMarkers);
  const Settings longer = with(kRankFour, {{"train.steps", "4"}});
  project_.train("earlier", with(kRankFour, {{"run.defaults_version", "1"}}));
  project_.train("earlier", longer);
  EXPECT_EQ(trained_rows("earlier"), json::array());

  project_.train("new", kRankFour);
  fs::remove_all(path("base"));
  project_.train("new", longer);
  project_.train("fork", with(kRankFour, {{"run.fork_from", path("new")}, {"train.steps", "5"}}));
  EXPECT_EQ(trained_rows("new"), json({kImStart, kImEnd}));
  EXPECT_EQ(trained_rows("fork"), trained_rows("new"));
}

TEST_F(Lora, ALaunchThatTookNoStepDoesNotDecideTheRows) {
  write_base(kZeroMarkers);
  project_.train("run");
  for (const char* result : {"checkpoints", "model", "metrics.jsonl", "summary.json"}) {
    fs::remove_all(fs::path(path("run")) / result);
  }
  project_.train("run", kRankFour);
  EXPECT_EQ(trained_rows("run"), json({kImStart, kImEnd}));
}

// While B is 0 the gradients are those of the plain model, and Adam treats each element alone.
TEST_F(Lora, RowsAndSavedModulesTakeTheFirstStepOfFullFineTuning) {
  const Settings step = {{"train.steps", "1"},
                         {"optim.grad_clip", "null"},
                         {"optim.eps", "0.01"},
                         {"optim.weight_decay", "0"}};
  for (const bool tied : {true, false}) {
    SCOPED_TRACE(tied);
    write_base({.tied = tied});
    const std::string run = tied ? "tied" : "untied";
    project_.train(run + "-full", step);
    project_.train(run, with(step, {{"lora",
                                     "{rank: 2, trainable_token_indices: [259, 74, 258], "
                                     "modules_to_save: [norm, layers.1.mlp, o_proj]}"}}));
    project_.train(run + "-head", with(step, {{"lora", "{rank: 2, modules_to_save: lm_head}"}}));
    const char* head = tied ? kEmbeddingTable : kHeadTable;
    for (const char* table : {kEmbeddingTable, head}) {
      for (const int64_t id : {int64_t{74}, kImStart, kImEnd}) {
        const std::vector<float> full = row_of(run + "-full/model", table, id);
        std::vector<float> expected = row_of("base", table, id);
        EXPECT_NE(full, expected);
        // Rows this narrow take eight times the rate.
        for (size_t i = 0; i < full.size(); ++i) expected[i] += 8 * (full[i] - expected[i]);
        EXPECT_THAT(row_of(run + "/model", table, id), Pointwise(FloatNear(1e-6), expected)) << id;
      }
    }
    for (const auto& [saving, parameter] :
         {std::pair{run, Parameter{"model.norm.weight", {32}}},
          {run, {"model.layers.1.mlp.up_proj.weight", {45, 32}}},
          {run, {"model.layers.0.self_attn.o_proj.weight", {32, 32}}},
          {run + "-head", {head, {kChatTokens, 32}}}}) {
      EXPECT_THAT(tensor_of(saving + "/model", parameter),
                  Pointwise(FloatNear(1e-6), tensor_of(run + "-full/model", parameter)))
          << parameter.name;
    }
    const Parameter unsaved{"model.layers.0.input_layernorm.weight", {32}};
    EXPECT_EQ(tensor_of(run + "/model", unsaved), tensor_of("base", unsaved));
  }
}

TEST_F(Lora, DropoutRowsAndSavedModulesKeepThePromises) {
  BaseModel base = kZeroMarkers;
  base.tied = true;
  write_base(base);
  const Settings settings =
      with(preferring(), {{"lora", "{rank: 3, dropout: 0.3, modules_to_save: [norm, down_proj]}"},
                          {"train.reproducible", "true"},
                          {"optim.total_steps", "3"}});
  const RunRecord plain = project_.train("plain", settings);
  EXPECT_NEAR(plain.metric("loss").front(), std::log(2.0), 1e-7);
  expect_matches(
      project_.train("split",
                     with(settings, {{"parallel", "{tensor: 2, pipeline: 2, zero_stage: 3}"},
                                     {"train.reproducible", "false"},
                                     {"train.recompute", "selective"}}),
                     {.ranks = 4}),
      plain);

  project_.train("resumed", with(settings, {{"train.steps", "1"}}));
  const RunRecord resumed = project_.train(
      "resumed", with(settings, {{"parallel.zero_stage", "3"}, {"train.recompute", "full"}}),
      {.ranks = 2});
  EXPECT_EQ(resumed.weights_hash(), plain.weights_hash());

  // The reference has none of what was trained, and validation has no dropout.
  EXPECT_NEAR(evaluate("plain", "pairs.jsonl")["dpo_loss"], plain.metric("valid_loss").back(),
              1e-5);
  const RunRecord undropped = project_.train(
      "undropped", with(settings, {{"lora", "{rank: 3, modules_to_save: [norm, down_proj]}"}}));
  EXPECT_NE(undropped.metric("grad_norm").front(), plain.metric("grad_norm").front());
  EXPECT_EQ(plain.json("adapter/adapter_config.json")["lora_dropout"], 0.3);
}

// With three pairs, one data rank has no second micro-batch. Its experts must still leave their
// adapters out of the reference model.
TEST_F(Lora, AdaptsRoutedExperts) {
  write_base({.sparse = true});
  const Settings lora = {{"lora", "{rank: 3, alpha: 6, targets: [gate_proj, up_proj, down_proj]}"}};
  const Settings settings =
      with(with(preferring(), lora), {{"train.micro_batch", "1"}, {"data.packing", "none"}});
  const RunRecord plain = project_.train("plain", settings);
  EXPECT_LT(plain.metric("valid_loss").back(), 0.6);
  // Evaluation merges the adapters first.
  EXPECT_NEAR(evaluate("plain", "pairs.jsonl")["dpo_loss"], plain.metric("valid_loss").back(),
              1e-5);
  expect_matches(project_.train("split", with(settings, {{"parallel", "{tensor: 2, expert: 2}"}}),
                                {.ranks = 4}),
                 plain);
  expect_refusal({{"lora", "{rank: 2, dropout: 0.1, targets: up_proj}"}},
                 "names the routed experts");
}

TEST_F(Lora, RefusesWhatItCannotTrain) {
  write_base({});
  expect_refusal({{"lora", "{rank: 2, modules_to_save: wte}"}}, "no module of this llama model");
  expect_refusal({{"lora", "{rank: 2, modules_to_save: q_proj}"}}, "only one of q_proj and k_proj");
  expect_refusal({{"lora", "{rank: 2, targets: o_proj, modules_to_save: self_attn}"}},
                 "leaves no projection");
  expect_refusal({{"lora", "{rank: 2, trainable_token_indices: 260}"}}, "model.vocab_size is 260");
  expect_refusal({{"lora.dropout", "0.1"}}, "needs lora.rank");
}

}  // namespace
}  // namespace lockstep::testing
