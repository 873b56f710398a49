#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {
namespace {

nn::BlockLayers olmo2_block(const nn::Scope& block) {
  const bool bias = block.shape().attention_bias;
  const nn::AttentionOptions attention{
      .bias = bias, .output_bias = bias, .qk_norm = nn::QkNorm::all_heads};
  return {.after_attention = nn::Norm(block / "post_attention_layernorm"),
          .after_mlp = nn::Norm(block / "post_feedforward_layernorm"),
          .attention = std::make_unique<nn::Attention>(block / "self_attn", attention),
          .mlp = std::make_unique<nn::FeedForward>(block / "mlp")};
}

}  // namespace

Family olmo2_family() {
  return {
      .name = "olmo2",
      .architecture = "Olmo2ForCausalLM",
      .build = [](nn::Model& model) { nn::add_transformer(model, olmo2_block); },
      .fields = {"attention_bias"},
      .defaults = R"({"rms_norm_eps": 1e-5})",
      .absent_keys = R"({"vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008,
          "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048})",
  };
}

}  // namespace lockstep
