#include "model/hub/config_json.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "model/hub/json_object.h"
#include "model/hub/model_folder.h"
#include "model/hub/shape_fields.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// transformers reads null as it reads an absent key.
const json* find(const json& object, std::string_view key) {
  const auto entry = object.find(key);
  return entry == object.end() || entry->is_null() ? nullptr : &*entry;
}

class ConfigJson {
 public:
  explicit ConfigJson(const fs::path& file) : file_(file.string()), root_(read_json_object(file)) {}

  ModelShape shape() const {
    refuse_other_models();
    // transformers' defaults, which old versions left out of the file.
    ModelShape shape{.vocab_size = 32000,
                     .hidden_size = 4096,
                     .intermediate_size = 11008,
                     .num_hidden_layers = 32,
                     .num_attention_heads = 32,
                     .max_position_embeddings = 2048};
    for (const ShapeField& field : shape_fields()) {
      std::visit([&](auto member) { read(root_, field.name, shape.*member); }, field.member);
    }
    read_rope(shape);
    derive_heads(shape);
    if (const auto fault = find_fault(shape)) {
      refuse("{}: {} {}", file_, fault->field, fault->problem);
    }
    return shape;
  }

 private:
  void refuse_other_models() const {
    if (find(root_, "model_type") == nullptr) refuse("{} has no model_type", file_);
    allow_only("model_type", "llama");
    allow_only("architectures", json::array({"LlamaForCausalLM"}),
               json::array({"LLaMAForCausalLM"}));
    allow_only("hidden_act", "silu", "swish");
    allow_only("quantization_config", nullptr);
    allow_only("sliding_window", nullptr);
    allow_only("attention_dropout", 0);
    allow_only("partial_rotary_factor", 1);
    allow_only("rope_interleaved", false);
  }

  void read_rope(ModelShape& shape) const {
    // Version 5 keeps the base inside rope_parameters, unless rope_scaling takes its place.
    const json* scaling = find(root_, "rope_scaling");
    const std::string_view key = scaling && !scaling->empty() ? "rope_scaling" : "rope_parameters";
    const json* rope = find(root_, key);
    if (rope == nullptr) return;
    if (!rope->is_object()) refuse_value(key, "an object", *rope);
    for (const auto& [name, value] : rope->items()) {
      const bool plain = name == "rope_theta" || value.is_null() ||
                         ((name == "rope_type" || name == "type") && value == "default") ||
                         (name == "partial_rotary_factor" && value == 1);
      if (plain) continue;
      refuse("{}: {} is {:.200}, but RoPE scaling is not supported in this version", file_, key,
             rope->dump());
    }
    read(*rope, "rope_theta", shape.rope_theta);
  }

  void allow_only(std::string_view key, const json& allowed,
                  const json& other_spelling = nullptr) const {
    const json* value = find(root_, key);
    if (value == nullptr || *value == allowed || *value == other_spelling) return;
    refuse("{}: {} is {:.200}, which is not supported in this version (only {} is)", file_, key,
           value->dump(), allowed.dump());
  }

  template <typename T>
  void read(const json& object, std::string_view key, T& target) const {
    const json* value = find(object, key);
    if (value == nullptr) return;
    if constexpr (std::is_same_v<T, bool>) {
      if (!value->is_boolean()) refuse_value(key, "true or false", *value);
    } else {
      if (!value->is_number()) refuse_value(key, "a number", *value);
      const auto number = value->get<double>();
      if (std::is_integral_v<T> && (number != std::floor(number) || number < 1 || number > 1e15)) {
        refuse_value(key, "a whole number above 0", *value);
      }
    }
    target = value->get<T>();
  }

  [[noreturn]] void refuse_value(std::string_view key, std::string_view kind,
                                 const json& value) const {
    refuse("{}: {} must be {}, not {:.200}", file_, key, kind, value.dump());
  }

  std::string file_;
  json root_;
};

// One id or a list. Old files have -1 for none.
std::vector<int64_t> ids_at(const json& config, std::string_view key) {
  std::vector<int64_t> ids;
  const json* value = find(config, key);
  if (value == nullptr) return ids;
  for (const json& id : value->is_array() ? *value : json::array({*value})) {
    if (id.is_number_integer() && id.get<int64_t>() >= 0) ids.push_back(id.get<int64_t>());
  }
  return ids;
}

// A null is written out, or transformers would take Llama 2's ids in its place.
json token_ids(const TokenFacts& tokens) {
  json ids = {{"bos_token_id", nullptr}, {"eos_token_id", nullptr}};
  if (tokens.pad_id) ids["pad_token_id"] = *tokens.pad_id;
  if (tokens.bos_id) ids["bos_token_id"] = *tokens.bos_id;
  if (tokens.eos_ids.size() == 1) ids["eos_token_id"] = tokens.eos_ids.front();
  if (tokens.eos_ids.size() > 1) ids["eos_token_id"] = tokens.eos_ids;
  return ids;
}

}  // namespace

std::string_view torch_name(DType dtype) {
  if (dtype == DType::fp32) return "float32";
  return dtype == DType::bf16 ? "bfloat16" : "float16";
}

ModelShape read_config_json(const fs::path& file) { return ConfigJson(file).shape(); }

TokenFacts read_token_facts(const fs::path& folder) {
  const json config = read_json_object(folder / kConfigJson);
  const auto first_at = [&](std::string_view key) {
    const std::vector<int64_t> ids = ids_at(config, key);
    return ids.empty() ? std::nullopt : std::optional(ids.front());
  };
  return {first_at("bos_token_id"), ids_at(config, "eos_token_id"), first_at("pad_token_id"),
          folder};
}

std::string config_json_text(const ModelShape& shape, DType dtype, const TokenFacts& tokens) {
  json config = token_ids(tokens);
  config["architectures"] = json::array({"LlamaForCausalLM"});
  config["model_type"] = shape.family;
  config["hidden_act"] = "silu";
  // Version 5 reads version 4's spellings, but version 4 silently ignores rope_parameters.
  config["rope_scaling"] = nullptr;
  config["torch_dtype"] = torch_name(dtype);
  for (const ShapeField& field : shape_fields()) {
    std::visit([&](auto member) { config[field.name] = shape.*member; }, field.member);
  }
  return config.dump(2) + '\n';
}

std::string generation_config_text(const TokenFacts& tokens) {
  return token_ids(tokens).dump(2) + '\n';
}

}  // namespace lockstep
