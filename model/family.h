#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/options.h"

namespace lockstep {

class ConfigFile;

namespace nn {
class Model;
void add_llama(Model& model);
}  // namespace nn

constexpr std::string_view kFullAttention = "full_attention";
constexpr std::string_view kSlidingAttention = "sliding_attention";

// Pairs of Lockstep's name and the name in the family's files.
using Renames = std::vector<std::pair<std::string_view, std::string_view>>;

struct ShapeFault {
  std::string_view field;
  std::string problem;  // reads on from the field's name
};

// One Hugging Face model_type. Each model/families/NAME.cpp defines `Family NAME_family()`, and the
// build lists those. Only the name and the architecture are required.
struct Family {
  std::string_view name;
  std::string_view architecture;  // transformers' class

  // Adds the model's units: see model/layers/transformer.h.
  void (*build)(nn::Model& model) = nn::add_llama;

  // What the shape's checks and defaults go by.
  bool gated_mlp = true;
  bool learned_positions = false;  // or else RoPE
  bool latent_attention = false;
  // Which layers have the window when layer_types is empty, if not by max_window_layers or
  // sliding_window_pattern.
  bool (*is_sliding)(const ModelShape& shape, int64_t layer) = nullptr;

  // The optional ones of shape_fields() that it has.
  std::vector<std::string_view> fields;
  // JSON: its values for fields where ModelShape's own do not hold.
  std::string_view defaults = "{}";
  // Whether transformers demands that the heads divide hidden_size, even beside a head_dim.
  bool heads_divide_hidden = false;
  std::optional<ShapeFault> (*check)(const ModelShape& shape) = nullptr;

  // JSON: what transformers takes for keys that a config.json lacks, where `defaults` do not say.
  std::string_view absent_keys = "{}";
  // Fields under other keys in config.json. An empty key means that the file has no say.
  Renames config_keys;
  // Adapts a config.json before its fields are read, and one after they have been written.
  void (*read_config)(ConfigFile& file) = nullptr;
  void (*write_config)(const ModelShape& shape, nlohmann::json& config) = nullptr;
  // The model_type of multimodal folders that have such a model as their text_config.
  std::string_view multimodal_type;

  // Parts of tensors' names, replaced in this order. Neighbours that end up with one name are
  // stacked in one tensor.
  Renames renames;
  bool gpt2_layout = false;  // the files have the blocks' matrices transposed
  // The usual name of a tensor that some folders spell otherwise; empty to pass over it.
  std::string (*usual_name)(const ModelShape& shape, std::string name) = nullptr;
};

std::span<const Family> families();

// Null for a name that is no family's.
const Family* find_family(std::string_view name);

const Family& family_of(const ModelShape& shape);

}  // namespace lockstep
