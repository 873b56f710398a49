#include "model/config/config_file.h"
#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {
namespace {

void build_gpt2(nn::Model& model) {
  const bool bias = model.options().shape.bias;
  const nn::NormOptions norm{.layer_norm = true, .bias = bias};
  const auto gpt2_block = [&](const nn::Scope& block) {
    nn::BlockLayers layers = nn::pre_norms(block, norm);
    layers.attention = std::make_unique<nn::Attention>(
        block / "self_attn",
        nn::AttentionOptions{.bias = bias, .output_bias = bias, .rope = false});
    layers.mlp = std::make_unique<nn::FeedForward>(
        block / "mlp", nn::FeedForwardOptions{.gated = false, .bias = bias});
    return layers;
  };
  nn::add_transformer(model, gpt2_block, {.learned_positions = true, .final_norm = norm});
}

void read_gpt2_config(ConfigFile& file) {
  file.accept_architecture("GPT2Model");
  // transformers takes these names too, and prefers them to GPT-2's own.
  file.move("hidden_size", "n_embd");
  file.move("num_hidden_layers", "n_layer");
  file.move("num_attention_heads", "n_head");
  file.move("max_position_embeddings", "n_positions");
}

void write_gpt2_config(const ModelShape& shape, nlohmann::json& config) {
  for (const char* key : {"attn_pdrop", "resid_pdrop", "embd_pdrop"}) config[key] = 0.0;
  // Converters, such as llama.cpp's, read the context's length from here.
  config["n_ctx"] = shape.max_position_embeddings;
  if (shape.bias) config.erase("bias");
}

// The published GPT-2 was saved without its head, and so without this prefix.
std::string with_gpt2_prefix(const ModelShape& /*shape*/, std::string name) {
  if (name != "lm_head.weight" && !name.starts_with("transformer.")) name.insert(0, "transformer.");
  return name;
}

}  // namespace

Family gpt2_family() {
  return {
      .name = "gpt2",
      .architecture = "GPT2LMHeadModel",
      .build = build_gpt2,
      .gated_mlp = false,
      .learned_positions = true,
      .fields = {"bias"},
      .defaults = R"({"tie_word_embeddings": true, "rms_norm_eps": 1e-5, "hidden_act": "gelu_new",
          "bias": true})",
      .heads_divide_hidden = true,
      .absent_keys = R"({"vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12,
          "n_positions": 1024, "attn_pdrop": 0.1, "resid_pdrop": 0.1, "embd_pdrop": 0.1})",
      .config_keys = {{"hidden_size", "n_embd"},
                      {"num_hidden_layers", "n_layer"},
                      {"num_attention_heads", "n_head"},
                      {"intermediate_size", "n_inner"},
                      {"max_position_embeddings", "n_positions"},
                      {"rms_norm_eps", "layer_norm_epsilon"},
                      {"hidden_act", "activation_function"},
                      {"num_key_value_heads", ""},
                      {"head_dim", ""}},
      .read_config = read_gpt2_config,
      .write_config = write_gpt2_config,
      .renames = {{"model.embed_tokens.", "transformer.wte."},
                  {"model.embed_positions.", "transformer.wpe."},
                  {"model.norm.", "transformer.ln_f."},
                  {"model.layers.", "transformer.h."},
                  {"input_layernorm", "ln_1"},
                  {"post_attention_layernorm", "ln_2"},
                  {"self_attn.q_proj", "attn.c_attn"},
                  {"self_attn.k_proj", "attn.c_attn"},
                  {"self_attn.v_proj", "attn.c_attn"},
                  {"self_attn.o_proj", "attn.c_proj"},
                  {"mlp.up_proj", "mlp.c_fc"},
                  {"mlp.down_proj", "mlp.c_proj"}},
      .gpt2_layout = true,
      .usual_name = with_gpt2_prefix,
  };
}

}  // namespace lockstep
