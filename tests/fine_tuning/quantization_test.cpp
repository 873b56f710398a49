#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "tests/end_to_end/harness/tiny_project.h"

namespace lockstep::testing {
namespace {

// The MLP's rows are no whole blocks.
Settings qlora(const Settings& changes = {}) {
  return with({{"model.quantize", "nf4"},
               {"lora.rank", "4"},
               {"model.hidden_size", "64"},
               {"model.intermediate_size", "200"},
               {"model.num_attention_heads", "2"},
               {"model.head_dim", "64"},
               {"model.initializer_range", "0.1"},
               {"train.reproducible", "true"}},
              changes);
}

class Quantization : public ::testing::Test {
 protected:
  std::string path(const std::string& name) const { return project_.folder() / name; }

  static nlohmann::json printed_by(std::vector<std::string> words, const std::string& quantize) {
    if (!quantize.empty()) words.insert(words.end(), {"--set", "model.quantize=" + quantize});
    const JobResult result = run_lockstep(words);
    require(result.status == 0, "status {}:\n{}", result.status, result.err);
    return nlohmann::json::parse(result.out);
  }
  double loss_of(const std::string& model, const std::string& quantize = "") const {
    return printed_by({"eval", path(model), "--data", path("train.jsonl"), "--set",
                       "data.seq_len=29", "--set", "data.packing=whole"},
                      quantize)["loss"];
  }
  nlohmann::json sample_of(const std::string& model, const std::string& quantize = "") const {
    return printed_by({"generate", path(model), "--prompt", "the", "--max-tokens", "12",
                       "--ignore-eos", "--json"},
                      quantize)["ids"];
  }

  // A base that no folder holds is written beside the adapter.
  Settings on_base_of(const std::string& run) const {
    return {{"model.init_from", path(run + "/adapter/base_model")}, {"model.quantize", "null"}};
  }

  TinyProject project_;
};

TEST_F(Quantization, QloraIsLoraOnTheRoundedBaseUnderAnyLayout) {
  const Settings saving = qlora({{"lora.modules_to_save", "[layers.1.self_attn.o_proj]"}});
  const std::string hash = project_.train("one", saving).weights_hash();
  EXPECT_EQ(project_.train("wide", with(saving, on_base_of("one"))).weights_hash(), hash);
  EXPECT_NE(project_.train("plain", with(saving, {{"model.quantize", "null"}})).weights_hash(),
            hash);
  const Settings sharded = {
      {"parallel.zero_stage", "3"}, {"parallel.offload", "all"}, {"train.recompute", "full"}};
  EXPECT_EQ(project_.train("three", with(saving, sharded), {.ranks = 3}).weights_hash(), hash);
  EXPECT_NEAR(loss_of("three"), loss_of("wide"), 1e-5);

  const auto bytes_in = [&](const std::string& folder) {
    uintmax_t bytes = 0;
    for (const auto& file : std::filesystem::recursive_directory_iterator(path(folder))) {
      if (file.is_regular_file()) bytes += file.file_size();
    }
    return bytes;
  };
  EXPECT_LT(2 * bytes_in("one/kept"), bytes_in("wide/kept"));
  EXPECT_FALSE(std::filesystem::exists(path("one/model")));
}

TEST_F(Quantization, ARunResumesFromItsKeptBaseOrItsFolderOnAnotherLayout) {
  const Settings constant = qlora({{"model.intermediate_size", "192"},
                                   {"optim.schedule", "constant"},
                                   {"train.reproducible", "false"}});
  project_.train("base", with(constant, {{"model.quantize", "null"}, {"lora.rank", "null"}}));
  const Settings tuning = with(constant, {{"model.init_from", path("base/model")}});
  const std::vector<double> losses = project_.train("whole", tuning).metric("loss");

  project_.train("parts", with(tuning, {{"train.steps", "1"}}));
  std::filesystem::remove_all(path("parts/kept/start"));
  project_.train("parts", with(tuning, {{"train.steps", "2"}}));
  std::filesystem::remove_all(path("base"));
  const RunRecord parts =
      project_.train("parts", with(tuning, {{"parallel.tensor", "2"}}), {.ranks = 2});
  EXPECT_THAT(parts.metric("loss"), ::testing::Pointwise(::testing::DoubleNear(1e-5), losses));
}

// With the key null, the adapters are merged into the rounded base.
TEST_F(Quantization, AdaptersStayApartInEvalAndGenerate) {
  const std::pair<const char*, Settings> families[] = {
      {"gpt2", {{"model.head_dim", "null"}, {"model.num_key_value_heads", "null"}}},
      {"deepseek_v3",
       {{"model.head_dim", "null"},
        {"model.num_key_value_heads", "2"},
        {"model.kv_lora_rank", "16"},
        {"model.qk_nope_head_dim", "8"},
        {"model.qk_rope_head_dim", "8"},
        {"model.v_head_dim", "8"}}},
      {"mixtral",
       {{"model.num_local_experts", "3"},
        {"model.num_experts_per_tok", "2"},
        {"lora.targets", "[q_proj, w2]"}}}};
  for (const auto& [family, settings] : families) {
    SCOPED_TRACE(family);
    const std::string run = family;
    project_.train(run, qlora(with(settings, {{"model.family", family}})));
    const double merged = loss_of(run, "null");
    EXPECT_NEAR(loss_of(run), merged, 1e-5);
    EXPECT_NEAR(loss_of(run + "/adapter", "nf4"), merged, 1e-5);
    EXPECT_EQ(sample_of(run), sample_of(run, "null"));
  }
}

TEST_F(Quantization, ATeacherIsRoundedAndItsStudentIsNot) {
  project_.train("teacher", qlora({{"train.steps", "1"}}));
  const Settings distilling = qlora({{"lora.rank", "null"},
                                     {"run.seed", "5"},
                                     {"train.objective", "distill"},
                                     {"distill.teacher", path("teacher/adapter/base_model")}});
  const RunRecord held = project_.train("held", distilling);
  const RunRecord wide = project_.train("wide", with(distilling, {{"model.quantize", "null"}}));
  EXPECT_EQ(held.weights_hash(), wide.weights_hash());
  EXPECT_LT(held.summary_number("state_bytes"), wide.summary_number("state_bytes"));
}

TEST_F(Quantization, WhatCannotBeHeldInBlocksIsRefused) {
  const std::pair<Settings, const char*> cases[] = {
      {{{"lora.rank", "null"}}, "set lora.rank"},
      {{{"model.quantize", "int4"}}, "nf4"},
      {{{"train.precision", "fp8"}}, "cannot be combined"},
      {{{"model.hidden_size", "42"}}, "gate_proj.weight has 8400"},
      {{{"parallel.tensor", "2"}}, "down_proj.weight would be split into runs of 100"}};
  for (const auto& [settings, cause] : cases) {
    const int ranks = settings.contains("parallel.tensor") ? 2 : 1;
    const JobResult result = project_.try_train("refused", qlora(settings), {.ranks = ranks});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, ::testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace lockstep::testing
