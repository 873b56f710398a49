#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

// What a Hugging Face config.json says of a model, under its Llama names, with no default left
// open.
struct ModelShape {
  std::string family = "llama";
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t num_hidden_layers = 0;
  int64_t num_attention_heads = 0;
  int64_t num_key_value_heads = 0;
  int64_t head_dim = 0;
  int64_t max_position_embeddings = 0;
  bool tie_word_embeddings = false;
  bool attention_bias = false;
  bool mlp_bias = false;
  double rms_norm_eps = 1e-6;
  double rope_theta = 10000;
  double initializer_range = 0.02;

  bool operator==(const ModelShape&) const = default;
};

struct ModelOptions {
  std::optional<std::filesystem::path> init_from;
  ModelShape shape;
  double dropout = 0;  // on the embeddings and on each residual branch
};

}  // namespace lockstep
