#include "model/family.h"
#include "model/hub/config_file.h"

namespace lockstep {
namespace {

void read_deepseek_config(ConfigFile& file) {
  for (const char* key : {"rope_interleave"}) {
    if (file.has_null(key)) file.set(key, false);
  }
  const nlohmann::json dense = file.at("first_k_dense_replace");
  if (dense.is_number() && dense >= file.at("num_hidden_layers")) return;
  file.refuse_key("first_k_dense_replace", "leaves layers with experts, which are not supported");
}

void write_deepseek_config(const ModelShape& shape, nlohmann::json& config) {
  config["num_nextn_predict_layers"] = 0;
  config["first_k_dense_replace"] = shape.num_hidden_layers;
}

}  // namespace

Family deepseek_v3_family() {
  return {
      .name = "deepseek_v3",
      .architecture = "DeepseekV3ForCausalLM",
      .latent_attention = true,
      .fields = {"attention_bias", "q_lora_rank", "kv_lora_rank", "qk_nope_head_dim",
                 "qk_rope_head_dim", "v_head_dim", "rope_interleave"},
      .defaults = R"({"rope_interleave": true})",
      .absent_keys = R"({"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
          "num_hidden_layers": 61, "num_attention_heads": 128, "max_position_embeddings": 4096,
          "num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512,
          "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
          "first_k_dense_replace": 3})",
      .config_keys = {{"head_dim", ""}},
      .read_config = read_deepseek_config,
      .write_config = write_deepseek_config,
  };
}

}  // namespace lockstep
