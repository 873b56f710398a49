#include "model/config/shape_fields.h"
#include "model/family.h"
#include "model/lora.h"
#include "model/merged_weights.h"
#include "model_io/adapter_writer.h"
#include "model_io/model_config.h"
#include "tests/hub/hub_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

ModelShape small_shape(const std::string& family) {
  ModelShape shape = family_defaults(family);
  shape.vocab_size = 37;
  shape.hidden_size = 12;
  shape.intermediate_size = 19;
  shape.num_hidden_layers = 2;
  shape.num_attention_heads = 3;
  shape.max_position_embeddings = 20;
  derive_heads(shape);
  if (family == "deepseek_v3") clear_expert_fields(shape);
  derive_experts(shape);
  return shape;
}

float value_at(const RawFile& file, const std::string& name, size_t index) {
  float value = 0;
  std::memcpy(&value, &file.values(name).at(4 * index), 4);
  return value;
}

TEST_F(Hub, EveryFamilyComesBackAsItWasWritten) {
  for (const Family& family : families()) {
    ModelShape shape = small_shape(std::string(family.name));
    if (!family.learned_positions && family.name != "phi3") {
      shape.rope_scaling = {
          .type = "yarn", .factor = 4, .original_max_position_embeddings = 5, .truncate = false};
    }
    if (family.name == "mistral" || family.name == "qwen3") shape.sliding_window = 7;
    if (family.name == "qwen3") shape.max_window_layers = 1;
    write_waves(model, shape, DType::fp32, {}, 3000);
    EXPECT_EQ(read_model_shape(model), shape) << family.name;
    expect_waves();
  }
}

TEST_F(Hub, AbsentKeysMeanWhatTheyMeanToTransformers) {
  const auto shape_of = [&](const std::string& entries) {
    scratch.write("model/config.json", R"({"model_type": )" + entries + "}");
    return read_model_shape(model);
  };
  EXPECT_EQ(shape_of(R"("mistral")").window_of(0), 4096);
  EXPECT_EQ(shape_of(R"("mistral", "sliding_window": null)").window_of(0), 0);
  EXPECT_EQ(shape_of(R"("qwen2", "sliding_window": 9)").window_of(31), 0);
  const ModelShape late = shape_of(R"("qwen2", "use_sliding_window": true)");
  EXPECT_EQ(std::pair(late.window_of(27), late.window_of(28)), std::pair(0L, 4096L));
  EXPECT_EQ(shape_of(R"("qwen3", "hidden_size": 1024)").head_dim, 128);
  // The sizes of the published models that transformers' defaults describe.
  const std::pair<const char*, int64_t> sizes[] = {
      {"gpt2", 124'439'808},         {"mistral", 7'241'732'096},      {"gemma2", 2'614'341'888},
      {"phi3", 3'821'079'552},       {"smollm3", 3'075'098'624},      {"mixtral", 46'702'792'704},
      {"qwen2_moe", 14'315'784'192}, {"deepseek_v3", 671'026'404'352}};
  for (const auto& [family, size] : sizes) {
    EXPECT_EQ(parameter_count(shape_of(json(family).dump())), size) << family;
  }
  const ModelShape gemma = shape_of(R"("gemma3", "text_config": {"sliding_window": 512,
      "rope_scaling": {"rope_type": "linear", "factor": 8}})");
  EXPECT_EQ(std::pair(gemma.window_of(4), gemma.window_of(5)), std::pair(512L, 0L));
  EXPECT_EQ(gemma.rope_of(4), (RopeSettings{256, 1e4}));
  EXPECT_EQ(gemma.rope_of(5), (RopeSettings{256, 1e6, RopeScaling{"linear", 8}}));
}

TEST_F(Hub, AConfigThatNoModelHasIsRefusedByItsOwnKey) {
  const std::pair<std::string, std::string> faults[] = {
      {R"("gpt2", "n_head": 7)", "n_head is 7"},
      {R"("gpt2", "scale_attn_weights": false)", "scale_attn_weights"},
      {R"("qwen3", "num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "layer_types"},
      {R"("gemma2", "layer_types": ["full_attention"])", "layer_types must have"},
      {R"("gemma2", "sliding_window": null)", "sliding_window must be set"},
      {R"("gemma2", "hidden_activation": "relu")", "hidden_activation is relu"},
      {R"("gemma3_text", "use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {R"("phi3", "partial_rotary_factor": 0.1)", "partial_rotary_factor leaves RoPE 9"},
      {R"("phi3", "rope_scaling": {"type": "su", "long_factor": [1]})", "needs 48 numbers"},
      {R"("smollm3", "no_rope_layers": [1, 0])", "no_rope_layers must have"},
      {R"("mixtral", "num_local_experts": 0)", "num_local_experts must be at least 1"},
      {R"("mixtral", "num_experts_per_tok": 9)", "num_experts_per_tok is 9"},
      {R"("qwen3_moe", "decoder_sparse_step": 25)", "makes every layer dense"},
      {R"("deepseek_v3", "n_group": 7)", "n_group is 7"},
      {R"("deepseek_v3", "topk_group": 9)", "topk_group is 9"},
      {R"("deepseek_v3", "scoring_func": "softmax")", "scoring_func"}};
  for (const auto& fault : faults) {
    scratch.write("model/config.json", R"({"model_type": )" + fault.first + "}");
    expect_refused([&] { read_model_shape(model); }, {fault.second});
  }
}

TEST_F(Hub, ARoutersBiasStaysFp32InANarrowExport) {
  ModelShape shape = small_shape("deepseek_v3");
  shape.num_experts = 3;
  shape.num_experts_per_tok = 2;
  shape.n_shared_experts = 1;
  derive_experts(shape);
  write_waves(model, shape, DType::bf16);
  EXPECT_EQ(read_model_shape(model), shape);
  const std::string name = "model.layers.1.mlp.gate.e_score_correction_bias";
  EXPECT_EQ(value_at(raw(), name, 2), WaveWeights().at(name, 2));
  EXPECT_EQ(type_of_own_export(model), DType::bf16);
}

TEST_F(Hub, AttentionDropoutGetsANotice) {
  write_waves(model);
  EXPECT_TRUE(read_model_config(model / "config.json").notices.empty());
  change_config({{"attention_dropout", 0.1}});
  EXPECT_THAT(read_model_config(model / "config.json").notices,
              ElementsAre(HasSubstr("attention_dropout is 0.1, and becomes 0")));
}

TEST_F(Hub, Gpt2sMatricesAreFusedAndTransposed) {
  write_waves(model, small_shape("gpt2"));
  const std::string name = "transformer.h.1.attn.c_attn.weight";
  EXPECT_EQ(raw().header.at(name).at("shape"), json({12, 36}));
  EXPECT_EQ(value_at(raw(), name, 5 * 36 + 12 + 2),
            WaveWeights().at("model.layers.1.self_attn.k_proj.weight", 2 * 12 + 5));
}

TEST_F(Hub, Gpt2MayLackItsPrefixAndHoldItsMasks) {
  write_waves(model, small_shape("gpt2"));
  RawFile file = raw();
  json bare;
  for (const auto& [name, entry] : file.header.items())
    bare[name.substr(name.find('.') + 1)] = entry;
  file.header = bare;
  file.append("h.0.attn.bias", {1, 1, 2, 2}, std::string(4, '\1'));
  file.header["h.0.attn.bias"]["dtype"] = "BOOL";
  store(file.bytes());
  expect_waves();
}

TEST_F(Hub, Gpt2WithoutBiasesIsWrittenWithZeros) {
  ModelShape shape = small_shape("gpt2");
  shape.bias = false;
  write_waves(model, shape);
  EXPECT_EQ(raw().values("transformer.ln_f.bias"), std::string(48, '\0'));
  EXPECT_EQ(read_model_shape(model), shape);
  expect_waves();

  write_waves(model, small_shape("gpt2"));
  change_config({{"bias", false}});
  expect_unreadable({"bias is false", "is not zero"});
}

TEST_F(Hub, MergingAddsTheScaledProductToChosenMatricesAlone) {
  const ModelShape shape = small_shape("gpt2");
  WaveWeights waves;
  MergedWeights merged(waves, waves, shape, {2, 6, {"c_attn"}});
  const std::string block = "model.layers.1.self_attn.";
  std::vector<float> values(20);
  merged.read({block + "v_proj.weight", {12, 12}}, 17, values);
  for (int64_t i = 17; i < 37; ++i) {
    float product = 0;
    for (int64_t inner = 0; inner < 2; ++inner) {
      product += waves.at(block + "v_proj.lora_B.weight", i / 12 * 2 + inner) *
                 waves.at(block + "q_proj.lora_A.weight", inner * 12 + i % 12);
    }
    EXPECT_NEAR(values[i - 17], waves.at(block + "v_proj.weight", i) + 3 * product, 1e-5);
  }
  merged.read({block + "o_proj.weight", {12, 12}}, 0, values);
  EXPECT_EQ(values[3], waves.at(block + "o_proj.weight", 3));
}

TEST_F(Hub, AnAdapterHasPeftsNamesAndMayReplaceAModel) {
  write_waves(model);
  WaveWeights waves;
  write_adapter_folder(model, small_shape("gpt2"), {2, 6, {"c_attn", "mlp.c_proj"}}, waves,
                       DType::fp32, {}, {"gpt2"});
  EXPECT_THAT(names_in(model), ElementsAre("adapter_config.json", "adapter_model.safetensors"));
  EXPECT_EQ(json_in(model / "adapter_config.json").at("target_modules"),
            json::array({"c_attn", "mlp.c_proj"}));
  const json header = RawFile(contents_of(model / "adapter_model.safetensors")).header;
  EXPECT_EQ(header.size(), 1 + 2 * 4);
  EXPECT_EQ(header.at("base_model.model.transformer.h.1.attn.c_attn.lora_B.weight").at("shape"),
            json({36, 2}));
}

}  // namespace
}  // namespace lockstep::testing
