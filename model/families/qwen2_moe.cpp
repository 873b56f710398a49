#include "model/config/config_file.h"
#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {
namespace {

void build_qwen2_moe(nn::Model& model) {
  const nn::MixtureOptions mixture{.shared_expert = "shared_expert", .gated_shared_expert = true};
  nn::add_llama_like(model, {.unbiased_output = true, .mixture = mixture});
}

}  // namespace

Family qwen2_moe_family() {
  return {
      .name = "qwen2_moe",
      .architecture = "Qwen2MoeForCausalLM",
      .build = build_qwen2_moe,
      .is_sliding =
          [](const ModelShape& shape, int64_t layer) {
            return layer % 2 == 0 &&
                   layer < shape.max_window_layers.value_or(shape.num_hidden_layers);
          },
      .fields = {"attention_bias", "sliding_window", "max_window_layers", "layer_types",
                 "num_experts", "num_experts_per_tok", "moe_intermediate_size",
                 "shared_expert_intermediate_size", "norm_topk_prob", "router_aux_loss_coef",
                 "decoder_sparse_step", "mlp_only_layers"},
      .defaults = R"({"attention_bias": true, "num_experts": 60, "num_experts_per_tok": 4,
          "router_aux_loss_coef": 0.001})",
      .absent_keys = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
          "num_hidden_layers": 24, "num_attention_heads": 16, "max_position_embeddings": 32768,
          "num_key_value_heads": 16, "sliding_window": 4096, "max_window_layers": 28,
          "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632})",
      .config_keys = {{"attention_bias", "qkv_bias"}},
      .read_config = read_window_switch,
      .write_config = write_window_switch,
  };
}

}  // namespace lockstep
