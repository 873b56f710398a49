#include "model/config/config_file.h"
#include "model/family.h"
#include "model/file_names.h"

namespace lockstep {

Family mixtral_family() {
  return {
      .name = "mixtral",
      .architecture = "MixtralForCausalLM",
      .fields = {"sliding_window", "num_experts", "num_experts_per_tok", "router_aux_loss_coef"},
      .defaults = R"({"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8,
          "num_experts_per_tok": 2, "norm_topk_prob": true, "router_aux_loss_coef": 0.001})",
      .absent_keys = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
          "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 131072,
          "num_key_value_heads": 8})",
      .config_keys = {{"num_experts", "num_local_experts"}},
      .read_config = [](ConfigFile& file) { file.move("num_experts", "num_local_experts"); },
      .renames = {{"mlp.", "block_sparse_moe."},
                  {".gate_proj.", ".w1."},
                  {".down_proj.", ".w2."},
                  {".up_proj.", ".w3."}},
      // Folders with stacked experts have the other families' names.
      .usual_name = [](const ModelShape& shape,
                       std::string name) { return FileNames(shape).of(std::move(name)); },
  };
}

}  // namespace lockstep
