// PEFT folders, made here tensor by tensor.
#include "model_io/adapter_folder.h"

#include <cmath>
#include <map>

#include "tests/hub/hub_fixture.h"

namespace lockstep::testing {
namespace {

using TensorShapes = std::map<std::string, std::vector<int64_t>>;

class PeftFolder : public Hub {
 protected:
  static constexpr int64_t kWidth = 12;
  const std::string v_proj = "model.layers.1.self_attn.v_proj";
  const TensorShapes v_factors = {{v_proj + ".lora_A.weight", {2, kWidth}},
                                  {v_proj + ".lora_B.weight", {6, 2}}};

  // Each tensor has the waves of its name.
  void write_adapter(const json& fields, TensorShapes tensors, TensorShapes more = {}) const {
    json config = {
        {"peft_type", "LORA"}, {"r", 2}, {"lora_alpha", 3}, {"target_modules", {"v_proj"}}};
    config.update(fields);
    scratch.write("adapter/adapter_config.json", config.dump());
    RawFile file(std::string("\2\0\0\0\0\0\0\0{}", 10));
    tensors.merge(more);
    for (const auto& [name, shape] : tensors) {
      std::vector<float> values(Parameter{name, shape}.size());
      WaveWeights().read({name, shape}, 0, values);
      file.append("base_model.model." + name, shape,
                  {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    }
    scratch.write("adapter/adapter_model.safetensors", file.bytes());
  }

  ModelShape merged_shape() const {
    return adapted_shape(scratch / "adapter", read_model_shape(model));
  }
  float merged(const std::string& name, const std::vector<int64_t>& shape, int64_t index) const {
    float value = 0;
    open_adapted_weights(scratch / "adapter", read_model_shape(model), open_model_weights(model))
        ->read({name, shape}, index, {&value, 1});
    return value;
  }
  static float wave(const std::string& name, int64_t index) {
    return WaveWeights().at(name, index);
  }

  float adapted_v(int64_t row, int64_t column, float scale) const {
    float sum = wave(v_proj + ".weight", row * kWidth + column);
    for (int64_t inner = 0; inner < 2; ++inner) {
      sum += scale * wave(v_proj + ".lora_B.weight", row * 2 + inner) *
             wave(v_proj + ".lora_A.weight", inner * kWidth + column);
    }
    return sum;
  }
};

TEST_F(PeftFolder, EveryFieldOfTheScaleCounts) {
  write_waves(model);
  const std::pair<const char*, float> cases[] = {
      {"{}", 1.5F},
      {R"({"use_rslora": true})", 3 / std::sqrt(2.0F)},
      {R"({"r": 8, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.[1].*": 5}})", 2.5F},
      {R"({"target_modules": ".*\\.[qv]_proj", "alpha_pattern": {"proj": 5}})", 1.5F},
      {R"({"layers_to_transform": 1, "layers_pattern": "layers", "loftq_config": {}})", 1.5F}};
  for (const auto& [fields, scale] : cases) {
    write_adapter(json::parse(fields), v_factors);
    EXPECT_NEAR(merged(v_proj + ".weight", {6, kWidth}, 4 * kWidth + 7), adapted_v(4, 7, scale),
                1e-5)
        << fields;
  }
  EXPECT_EQ(merged_shape(), odd_shape());
}

TEST_F(PeftFolder, DoraGivesEachRowItsMagnitudeAndABiasIsReplaced) {
  write_waves(model);
  write_adapter({{"use_dora", true}, {"bias", "lora_only"}}, v_factors,
                {{v_proj + ".lora_magnitude_vector", {6}}, {v_proj + ".base_layer.bias", {6}}});
  float squares = 0;
  for (int64_t column = 0; column < kWidth; ++column) {
    squares += adapted_v(4, column, 1.5F) * adapted_v(4, column, 1.5F);
  }
  EXPECT_NEAR(
      merged(v_proj + ".weight", {6, kWidth}, 4 * kWidth + 7),
      wave(v_proj + ".lora_magnitude_vector", 4) * adapted_v(4, 7, 1.5F) / std::sqrt(squares),
      1e-5);
  EXPECT_EQ(merged(v_proj + ".bias", {6}, 3), wave(v_proj + ".base_layer.bias", 3));
}

TEST_F(PeftFolder, ATiedHeadIsUntiedWhenTheTwoChangeDifferently) {
  write_tied();
  const std::string table = kEmbedding.name;
  const std::string a = "model.embed_tokens.lora_embedding_A";
  const std::string b = "model.embed_tokens.lora_embedding_B";
  json fields = {{"target_modules", {"embed_tokens"}}, {"r", 1}};
  write_adapter(fields, {{a, {1, 37}}, {b, {kWidth, 1}}});
  EXPECT_FALSE(merged_shape().tie_word_embeddings);
  EXPECT_NEAR(merged(table, {37, kWidth}, 5 * kWidth + 2),
              wave(table, 5 * kWidth + 2) + 3 * wave(a, 5) * wave(b, 2), 1e-5);
  EXPECT_EQ(merged("lm_head.weight", {37, kWidth}, 62), wave(table, 62));
  fields["ensure_weight_tying"] = true;
  write_adapter(fields, {{a, {1, 37}}, {b, {kWidth, 1}}});
  EXPECT_TRUE(merged_shape().tie_word_embeddings);

  write_adapter({{"modules_to_save", {"lm_head"}}}, {{"lm_head.weight", {37, kWidth}}});
  EXPECT_EQ(merged("lm_head.weight", {37, kWidth}, 62), wave("lm_head.weight", 62));
  EXPECT_EQ(merged(table, {37, kWidth}, 62), wave(table, 62));

  const std::string rows = "model.embed_tokens.token_adapter.trainable_tokens_delta";
  write_adapter({{"trainable_token_indices", {37, 3}}}, {{rows, {2, kWidth}}});
  EXPECT_TRUE(merged_shape().tie_word_embeddings);
  EXPECT_EQ(merged(table, {38, kWidth}, 37 * kWidth + 1), wave(rows, 1));
  EXPECT_EQ(merged(table, {38, kWidth}, 3 * kWidth), wave(rows, kWidth));
}

TEST_F(PeftFolder, WhatMergingWouldNotHonourIsRefusedByName) {
  write_waves(model);
  const std::pair<const char*, const char*> cases[] = {
      {R"({"peft_type": "IA3"})", "peft_type"},
      {R"({"task_type": "SEQ_CLS"})", "task_type"},
      {R"({"init_lora_weights": "pissa"})", "init_lora_weights"},
      {R"({"layer_replication": [[0, 2], [1, 2]]})", "layer_replication"},
      {R"({"alora_invocation_tokens": [5]})", "alora_invocation_tokens"},
      {R"({"lora_bias": true})", "lora_bias"},
      {R"({"a_later_variant": "on"})", "a_later_variant"},
      {R"({"use_dora": true})", "use_dora"},
      {R"({"use_rslora": "yes"})", "use_rslora"},
      {R"({"r": 4})", "of rank r"},
      {R"({"layers_to_transform": [0]})", "layers_to_transform"},
      {R"({"exclude_modules": ["v_proj"]})", "exclude_modules"},
      {R"({"target_modules": "(v_proj"})", "regular expression"},
      {R"({"trainable_token_indices": [1]})", "trainable_token_indices"}};
  for (const auto& [fields, name] : cases) {
    write_adapter(json::parse(fields), v_factors);
    expect_refused([&] { merged_shape(); }, {name});
  }
  write_adapter(json::object(), v_factors, {{"score.weight", {2, kWidth}}});
  expect_refused([&] { merged_shape(); }, {"score.weight"});
}

TEST_F(Hub, AConfigOfAnotherAttentionIsRefusedByName) {
  for (const char* field :
       {R"({"is_causal": false})", R"({"use_bidirectional_attention": true})",
        R"({"attention_chunk_size": 8})", R"({"per_layer_config": {"0": {"hidden_act": "gelu"}}})",
        R"({"layer_types": ["full_attention", "sliding_attention"]})",
        R"({"transformers_weights": "other.safetensors"})"}) {
    write_waves(model);
    change_config(json::parse(field));
    expect_unreadable({json::parse(field).begin().key()});
  }
  write_waves(model);
  change_config({{"is_causal", true}, {"layer_types", {"full_attention", "full_attention"}}});
  EXPECT_EQ(read_model_shape(model), odd_shape());
}

TEST_F(Hub, Gpt2sConfigHasWhatOtherToolsRead) {
  scratch.write("gpt2/config.json",
                R"({"model_type": "gpt2", "vocab_size": 9, "n_embd": 12, "n_layer": 1,
                    "n_positions": 20, "n_head": 2, "num_attention_heads": 3})");
  const ModelShape shape = read_model_shape(scratch / "gpt2");
  EXPECT_EQ(shape.num_attention_heads, 3);
  write_waves(model, shape);
  const json config = json_in(model / "config.json");
  EXPECT_EQ(config.at("n_ctx"), 20);
  EXPECT_THAT(config.at("transformers_version").get<std::string>(), ::testing::StartsWith("5."));
}

}  // namespace
}  // namespace lockstep::testing
