#include "model/config/config_file.h"
#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {

Family qwen3_moe_family() {
  return {
      .name = "qwen3_moe",
      .architecture = "Qwen3MoeForCausalLM",
      .build =
          [](nn::Model& model) { nn::add_llama_like(model, {.qk_norm = nn::QkNorm::each_head}); },
      .fields = {"attention_bias", "sliding_window", "num_experts", "num_experts_per_tok",
                 "moe_intermediate_size", "norm_topk_prob", "router_aux_loss_coef",
                 "decoder_sparse_step", "mlp_only_layers"},
      .defaults =
          R"({"num_experts": 128, "num_experts_per_tok": 8, "router_aux_loss_coef": 0.001})",
      .absent_keys = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
          "num_hidden_layers": 24, "num_attention_heads": 32, "max_position_embeddings": 32768,
          "num_key_value_heads": 4, "sliding_window": 4096, "moe_intermediate_size": 768})",
      .read_config =
          [](ConfigFile& file) {
            file.move("num_local_experts", "num_experts");
            read_window_switch(file);
          },
      .write_config = write_window_switch,
  };
}

}  // namespace lockstep
