#include "model/hub/model_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "model/family.h"
#include "model/hub/json_object.h"
#include "model/hub/rope_json.h"
#include "model/hub/shape_fields.h"
#include "model/rope_table.h"

namespace lockstep {
namespace {

using nlohmann::json;

// transformers' defaults, which its older versions left out of the file.
constexpr const char* kAbsentValues = R"({
  "llama": {"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048},
  "mistral": {"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
    "max_position_embeddings": 131072, "sliding_window": 4096},
  "qwen2": {"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
    "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28},
  "qwen3": {"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128,
    "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28},
  "gpt2": {"vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024,
    "attn_pdrop": 0.1, "resid_pdrop": 0.1, "embd_pdrop": 0.1},
  "deepseek_v3": {"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
    "num_hidden_layers": 61, "num_attention_heads": 128, "num_key_value_heads": 128,
    "max_position_embeddings": 4096, "q_lora_rank": 1536, "kv_lora_rank": 512,
    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "first_k_dense_replace": 3}
})";

// A field's name in a config.json of this family. Empty if the file has no say in it.
std::string_view key_in_file(const ShapeField& field, const ModelShape& shape) {
  constexpr std::pair<std::string_view, std::string_view> kGpt2Keys[] = {
      {"hidden_size", "n_embd"},
      {"num_hidden_layers", "n_layer"},
      {"num_attention_heads", "n_head"},
      {"intermediate_size", "n_inner"},
      {"max_position_embeddings", "n_positions"},
      {"rms_norm_eps", "layer_norm_epsilon"},
      {"hidden_act", "activation_function"},
      {"num_key_value_heads", ""},
      {"head_dim", ""}};
  const Family& family = family_of(shape);
  if (!field.applies_to(shape) || (family.latent_attention && field.name == "head_dim")) return "";
  for (const auto& [name, key] : kGpt2Keys) {
    if (family.gpt2_layout && name == field.name) return key;
  }
  return field.name;
}

bool is_qwen(const ModelShape& shape) { return shape.family.starts_with("qwen"); }

class ConfigReader {
 public:
  explicit ConfigReader(const std::filesystem::path& file)
      : file_(file.string()), root_(read_json_object(file)) {}

  ModelConfig read() {
    choose_family();
    refuse_other_models();
    read_fields();
    if (!family_of(shape_).learned_positions) read_rope();
    if (is_qwen(shape_)) read_qwen_windows();
    if (const auto fault = find_fault(shape_)) {
      const auto field = std::ranges::find(shape_fields(), fault->field, &ShapeField::name);
      const std::string_view key = key_in_file(*field, shape_);
      refuse("{}: {} {}", file_, key.empty() ? fault->field : key, fault->problem);
    }
    if (family_of(shape_).latent_attention) refuse_experts();
    return {shape_, notices()};
  }

 private:
  json at(std::string_view key) const { return root_.value(std::string(key), json()); }

  void choose_family() {
    const json type = at("model_type");
    if (type.is_null()) refuse("{} has no model_type", file_);
    if (!type.is_string() || find_family(type.get<std::string>()) == nullptr) {
      refuse("{}: model_type is {:.200}, which is not supported; the families are {}", file_,
             type.dump(), family_names());
    }
    shape_ = family_defaults(type.get<std::string>());
    json with_defaults = json::parse(kAbsentValues).at(shape_.family);
    with_defaults.update(root_);
    root_ = std::move(with_defaults);
    if (!family_of(shape_).gpt2_layout) return;
    // transformers takes these names too, and prefers them to GPT-2's own.
    for (const char* name :
         {"hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings"}) {
      const auto field = std::ranges::find(shape_fields(), name, &ShapeField::name);
      if (!at(name).is_null()) root_[std::string(key_in_file(*field, shape_))] = at(name);
    }
  }

  void refuse_other_models() const {
    const Family& family = family_of(shape_);
    const char* also = family.gpt2_layout ? "GPT2Model" : "LLaMAForCausalLM";
    if (at("architectures") != json::array({also})) {
      allow_only("architectures", json::array({family.architecture}));
    }
    if (const json quantization = at("quantization_config");
        !quantization.is_null() &&
        !(quantization.contains("quant_method") && quantization["quant_method"] == "fp8")) {
      refuse("{}: quantization_config is {:.200}, but the only quant_method that is read is fp8",
             file_, quantization.dump());
    }
    allow_only("partial_rotary_factor", 1);
    allow_only("rope_interleaved", false);
    allow_only("scale_attn_weights", true);
    allow_only("scale_attn_by_inverse_layer_idx", false);
    allow_only("add_cross_attention", false);
    allow_only("is_causal", true);
    allow_only("use_bidirectional_attention", false);
    allow_only("is_encoder_decoder", false);
    allow_only("attention_chunk_size", nullptr);
    allow_only("num_kv_shared_layers", 0);
    allow_only("per_layer_config", json::object());
    allow_only("pruned_heads", json::object());
    const bool sharded = at("transformers_weights") == "model.safetensors.index.json";
    if (!sharded) allow_only("transformers_weights", "model.safetensors");
    if (is_qwen(shape_)) return;
    if (shape_.family != "mistral") allow_only("sliding_window", nullptr);
    // transformers would take a Mistral with these for another model.
    if (shape_.family == "mistral") allow_only("layer_types", nullptr);
    const json types = at("layer_types");
    if (std::cmp_not_equal(std::count(types.begin(), types.end(), "full_attention"),
                           types.size())) {
      refuse("{}: layer_types is {:.200}, but a {} model has only full_attention", file_,
             types.dump(), shape_.family);
    }
  }

  void allow_only(std::string_view key, const json& allowed) const {
    const json value = at(key);
    if (value.is_null() || value == allowed) return;
    refuse("{}: {} is {:.200}, which is not supported (only {} is)", file_, key, value.dump(),
           allowed.dump());
  }

  template <typename Read>
  void naming(std::string_view key, const Read& read) const {
    try {
      read();
    } catch (const InputError& problem) {
      refuse("{}: {} {}", file_, key, problem.what());
    }
  }

  void read_one(std::string_view name, std::string_view key, const json& value) {
    if (value.is_null()) return;
    const auto field = std::ranges::find(shape_fields(), name, &ShapeField::name);
    naming(key, [&] { read_field(*field, value, shape_); });
  }

  void read_fields() {
    const bool windowless = is_qwen(shape_) && at("use_sliding_window") != true;
    for (const ShapeField& field : shape_fields()) {
      const std::string_view key = key_in_file(field, shape_);
      const bool of_window = key == "sliding_window" || key == "max_window_layers";
      if (key.empty() || key == "rope_scaling" || (windowless && of_window)) continue;
      read_one(field.name, key, at(key));
    }
    if (root_.contains("rope_interleave") && at("rope_interleave").is_null()) {
      shape_.rope_interleave = false;
    }
    std::string& act = shape_.hidden_act;
    if (act == "swish") act = "silu";
    if (act == "gelu_pytorch_tanh" || act == "gelu_fast") act = "gelu_new";
    if (shape_.intermediate_size == 0 && family_of(shape_).gpt2_layout) {
      shape_.intermediate_size = 4 * shape_.hidden_size;
    }
    derive_heads(shape_);
  }

  void read_rope() {
    // Version 5 keeps the base inside rope_parameters, unless rope_scaling takes its place.
    const std::string_view key = at("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
    json rope = at(key);
    if (rope.is_object()) {
      read_one("rope_theta", "rope_theta", rope["rope_theta"]);
      rope.erase("rope_theta");
      if (rope["partial_rotary_factor"] == 1) rope.erase("partial_rotary_factor");
      const json original = at("original_max_position_embeddings");
      if (!original.is_null() && !rope["factor"].is_null()) {
        rope["original_max_position_embeddings"] = original;
      }
    }
    naming(key, [&] { shape_.rope_scaling = parse_rope_scaling(rope); });
    if (!shape_.rope_scaling) return;
    const int64_t positions = shape_.max_position_embeddings;
    complete_rope_scaling(*shape_.rope_scaling, positions, positions);
  }

  // layer_types outranks max_window_layers.
  void read_qwen_windows() {
    const json types = at("layer_types");
    if (types.is_null()) return;
    const int64_t full = std::count(types.begin(), types.end(), "full_attention");
    const int64_t layers = shape_.num_hidden_layers;
    bool fits = types.is_array() && std::ssize(types) == layers;
    for (int64_t layer = full; fits && layer < layers; ++layer) {
      fits = shape_.sliding_window && types[layer] == "sliding_attention";
    }
    if (!fits) {
      refuse(
          "{}: layer_types must name each of the {} layers: first those with full_attention, "
          "then, with use_sliding_window, those with sliding_attention",
          file_, layers);
    }
    if (shape_.sliding_window) shape_.max_window_layers = full;
  }

  void refuse_experts() const {
    const json dense = at("first_k_dense_replace");
    if (dense.is_number() && dense >= shape_.num_hidden_layers) return;
    refuse(
        "{}: first_k_dense_replace is {:.100}, so some of the {} layers are mixtures of experts, "
        "which are not supported; only dense layers are",
        file_, dense.dump(), shape_.num_hidden_layers);
  }

  std::vector<std::string> notices() const {
    const auto is_on = [&](const char* key) { return at(key).is_number() && at(key) != 0; };
    std::vector<std::string> found;
    for (const char* key : {"attention_dropout", "attn_pdrop"}) {
      if (!is_on(key)) continue;
      found.push_back(fmt::format("{}: {} is {}, and becomes 0: there is no attention dropout",
                                  file_, key, at(key).dump()));
    }
    if (is_on("resid_pdrop") || is_on("embd_pdrop")) {
      found.push_back(
          fmt::format("{}: model.dropout takes the place of resid_pdrop ({}) and "
                      "embd_pdrop ({})",
                      file_, at("resid_pdrop").dump(), at("embd_pdrop").dump()));
    }
    return found;
  }

  std::string file_;
  json root_;
  ModelShape shape_;
};

}  // namespace

ModelConfig read_model_config(const std::filesystem::path& file) {
  return ConfigReader(file).read();
}

json model_config_json(const ModelShape& shape) {
  const Family& family = family_of(shape);
  // Version 5 reads version 4's spellings, but version 4 silently ignores rope_parameters.
  json config = {{"architectures", json::array({family.architecture})},
                 {"model_type", shape.family}};
  for (const ShapeField& field : shape_fields()) {
    const std::string_view key = key_in_file(field, shape);
    if (!key.empty()) config[key] = field_json(field, shape);
  }
  // transformers has no such type, and needs none: it is only a larger base.
  if (shape.rope_scaling && shape.rope_scaling->type == "ntk") {
    config["rope_theta"] = rope_base(shape, 0);
    config["rope_scaling"] = nullptr;
  }
  if (is_qwen(shape)) {
    config["use_sliding_window"] = shape.sliding_window.has_value();
    config["max_window_layers"] = shape.max_window_layers.value_or(0);
  }
  if (family.gpt2_layout) {
    for (const char* key : {"attn_pdrop", "resid_pdrop", "embd_pdrop"}) config[key] = 0.0;
    // Converters, such as llama.cpp's, read the context's length from here.
    config["n_ctx"] = shape.max_position_embeddings;
    if (shape.bias) config.erase("bias");
  }
  if (family.latent_attention) {
    config["first_k_dense_replace"] = shape.num_hidden_layers;
    config["num_nextn_predict_layers"] = 0;
  }
  return config;
}

}  // namespace lockstep
