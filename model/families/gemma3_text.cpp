#include "model/config/config_file.h"
#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {
namespace {

void build_gemma3(nn::Model& model) {
  const nn::NormOptions norm{.zero_centered = true};
  const bool bias = model.options().shape.attention_bias;
  const nn::AttentionOptions attention{
      .bias = bias, .output_bias = bias, .qk_norm = nn::QkNorm::each_head, .norm = norm};
  const auto gemma_block = [&](const nn::Scope& block) -> nn::BlockLayers {
    return {.before_attention = nn::Norm(block / "input_layernorm", norm),
            .after_attention = nn::Norm(block / "post_attention_layernorm", norm),
            .before_mlp = nn::Norm(block / "pre_feedforward_layernorm", norm),
            .after_mlp = nn::Norm(block / "post_feedforward_layernorm", norm),
            .attention = std::make_unique<nn::Attention>(block / "self_attn", attention),
            .mlp = std::make_unique<nn::FeedForward>(block / "mlp")};
  };
  nn::add_transformer(model, gemma_block, {.scaled_embedding = true, .final_norm = norm});
}

// transformers 5 has one set of rope_parameters for each type of layer.
void read_gemma3_config(ConfigFile& file) {
  using nlohmann::json;
  for (const char* key : {"sliding_window_pattern", "rope_local_base_freq"}) {
    if (file.has_null(key)) file.refuse_key(key, "must be a number, not null");
  }
  json both = file.at("rope_parameters");
  if (!both.is_object()) return;
  json local = both[kSlidingAttention];
  if (local.is_object()) {
    if (!local["rope_theta"].is_null()) file.set("rope_local_base_freq", local["rope_theta"]);
    local.erase("rope_theta");
  }
  if (!local.empty() && local != json{{"rope_type", "default"}}) {
    file.refuse_key("rope_parameters", "scales the RoPE of sliding layers, which is not supported");
  }
  json full = both[kFullAttention];
  if (full.is_object() && !full["rope_theta"].is_null()) file.set("rope_theta", full["rope_theta"]);
  file.set("rope_parameters", full);
}

// A multimodal folder nests the text model, in one of two ways, beside an image encoder.
std::string gemma3_text_name(const ModelShape& /*shape*/, std::string name) {
  constexpr std::string_view kNest = "language_model.";
  const size_t part = name.starts_with("model.") ? std::string_view("model.").size() : 0;
  const std::string_view rest = std::string_view(name).substr(part);
  if (rest.starts_with("vision_tower.") || rest.starts_with("multi_modal_projector.")) return "";
  if (rest.starts_with(kNest)) name.erase(part, kNest.size());
  return name;
}

}  // namespace

Family gemma3_text_family() {
  return {
      .name = "gemma3_text",
      .architecture = "Gemma3ForCausalLM",
      .build = build_gemma3,
      .fields = {"attention_bias", "sliding_window", "sliding_window_pattern", "layer_types",
                 "rope_local_base_freq", "query_pre_attn_scalar", "final_logit_softcapping"},
      .defaults = R"({"tie_word_embeddings": true, "hidden_act": "gelu_new", "sliding_window": 4096,
          "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
      .heads_divide_hidden = true,
      .absent_keys = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
          "num_hidden_layers": 26, "num_attention_heads": 8, "max_position_embeddings": 131072,
          "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256})",
      .config_keys = {{"hidden_act", "hidden_activation"}},
      .read_config = read_gemma3_config,
      .multimodal_type = "gemma3",
      .usual_name = gemma3_text_name,
  };
}

}  // namespace lockstep
