#include "model/config/config_file.h"
#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {

Family olmoe_family() {
  return {
      .name = "olmoe",
      .architecture = "OlmoeForCausalLM",
      .build =
          [](nn::Model& model) { nn::add_llama_like(model, {.qk_norm = nn::QkNorm::all_heads}); },
      .fields = {"attention_bias", "clip_qkv", "num_experts", "num_experts_per_tok",
                 "norm_topk_prob", "router_aux_loss_coef"},
      .defaults = R"({"rms_norm_eps": 1e-5, "num_experts": 64, "num_experts_per_tok": 8,
          "router_aux_loss_coef": 0.01})",
      .heads_divide_hidden = true,
      .absent_keys = R"({"vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048,
          "num_hidden_layers": 16, "num_attention_heads": 16, "max_position_embeddings": 4096})",
      .config_keys = {{"head_dim", ""}},
      .read_config = [](ConfigFile& file) { file.move("num_local_experts", "num_experts"); },
  };
}

}  // namespace lockstep
