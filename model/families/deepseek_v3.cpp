#include "core/error.h"
#include "model/config/config_file.h"
#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {
namespace {

nn::BlockLayers deepseek_v3_block(const nn::Scope& block) {
  nn::BlockLayers layers = nn::pre_norms(block);
  layers.attention = std::make_unique<nn::LatentAttention>(block / "self_attn");
  layers.mlp = nn::sparse_or_dense(
      block / "mlp",
      {.score = RouterScore::sigmoid, .balancing_bias = true, .shared_expert = "shared_experts"});
  return layers;
}

void read_deepseek_config(ConfigFile& file) {
  for (const char* key : {"rope_interleave", "norm_topk_prob"}) {
    if (file.has_null(key)) file.set(key, false);
  }
  const nlohmann::json dense = file.at("first_k_dense_replace");
  file.move("num_local_experts", "n_routed_experts");
  if (dense.is_number() && dense >= file.at("num_hidden_layers")) {
    file.set("n_routed_experts", 0);
    return;
  }
  file.allow_only("scoring_func", "sigmoid");
  file.allow_only("topk_method", "noaux_tc");
  file.allow_only("moe_layer_freq", 1);
}

void write_deepseek_config(const ModelShape& shape, nlohmann::json& config) {
  config["num_nextn_predict_layers"] = 0;
  if (shape.num_experts == 0) {
    config["first_k_dense_replace"] = shape.num_hidden_layers;
  } else {
    // Inference engines read these, though transformers does not.
    config.update(
        {{"scoring_func", "sigmoid"}, {"topk_method", "noaux_tc"}, {"moe_layer_freq", 1}});
  }
}

// The layer after the last predicts a second token, and transformers passes over it too.
std::string without_prediction_layers(const ModelShape& shape, std::string name) {
  if (name.starts_with(fmt::format("model.layers.{}.", shape.num_hidden_layers))) name.clear();
  return name;
}

}  // namespace

Family deepseek_v3_family() {
  return {
      .name = "deepseek_v3",
      .architecture = "DeepseekV3ForCausalLM",
      .build = [](nn::Model& model) { nn::add_transformer(model, deepseek_v3_block); },
      .latent_attention = true,
      .fields = {"attention_bias", "q_lora_rank", "kv_lora_rank", "qk_nope_head_dim",
                 "qk_rope_head_dim", "v_head_dim", "rope_interleave", "num_experts",
                 "num_experts_per_tok", "moe_intermediate_size", "n_shared_experts",
                 "norm_topk_prob", "n_group", "topk_group", "routed_scaling_factor",
                 "router_aux_loss_coef", "first_k_dense_replace"},
      .defaults = R"({"rope_interleave": true, "num_experts_per_tok": 8, "n_shared_experts": 1,
          "norm_topk_prob": true, "routed_scaling_factor": 2.5})",
      .absent_keys = R"({"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
          "num_hidden_layers": 61, "num_attention_heads": 128, "max_position_embeddings": 4096,
          "num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512,
          "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
          "first_k_dense_replace": 3, "n_routed_experts": 256, "moe_intermediate_size": 2048,
          "n_group": 8, "topk_group": 4})",
      .config_keys = {{"head_dim", ""}, {"num_experts", "n_routed_experts"}},
      .read_config = read_deepseek_config,
      .write_config = write_deepseek_config,
      .usual_name = without_prediction_layers,
  };
}

}  // namespace lockstep
