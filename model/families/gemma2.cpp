#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {
namespace {

void build_gemma2(nn::Model& model) {
  const nn::NormOptions norm{.zero_centered = true};
  const bool bias = model.options().shape.attention_bias;
  const nn::AttentionOptions attention{.bias = bias, .output_bias = bias};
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

}  // namespace

Family gemma2_family() {
  return {
      .name = "gemma2",
      .architecture = "Gemma2ForCausalLM",
      .build = build_gemma2,
      .fields = {"attention_bias", "sliding_window", "layer_types", "query_pre_attn_scalar",
                 "attn_logit_softcapping", "final_logit_softcapping"},
      .defaults = R"({"tie_word_embeddings": true, "hidden_act": "gelu_new", "sliding_window": 4096,
          "sliding_window_pattern": 2, "attn_logit_softcapping": 50,
          "final_logit_softcapping": 30})",
      .heads_divide_hidden = true,
      .absent_keys = R"({"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
          "num_hidden_layers": 26, "num_attention_heads": 8, "max_position_embeddings": 8192,
          "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256})",
      .config_keys = {{"hidden_act", "hidden_activation"}},
  };
}

}  // namespace lockstep
