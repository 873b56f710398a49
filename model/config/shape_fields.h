#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "model/family.h"

namespace lockstep {

// A member of ModelShape, under the name that config.json and Lockstep's config both give it.
struct ShapeField {
  // Which families have a choice of it. The last two are those that list it among their fields.
  enum Scope : uint8_t { all, with_rope, listed, experts };

  std::string_view name;
  std::variant<int64_t ModelShape::*, double ModelShape::*, bool ModelShape::*,
               std::string ModelShape::*, std::optional<int64_t> ModelShape::*,
               std::optional<double> ModelShape::*, std::vector<int64_t> ModelShape::*,
               std::vector<std::string> ModelShape::*, std::optional<RopeScaling> ModelShape::*>
      member;
  // Whether weights made under one value are of no use under another.
  bool shapes_tensors = true;
  double least = 1;
  double most = 1;
  Scope scope = all;

  bool of_experts() const { return scope == experts; }
  // Whether null turns it off, and does not ask for the default.
  bool null_is_off() const {
    return name == "rope_scaling" || name == "sliding_window" || name == "clip_qkv" ||
           name.ends_with("softcapping");
  }
};

std::span<const ShapeField> shape_fields();
const ShapeField& shape_field(std::string_view name);

// The other names that Hugging Face has for a field in some families. Lockstep's config takes them.
std::vector<std::string_view> other_names(const ShapeField& field);

// "silu" for "swish": one name for each function.
std::string usual_activation(const std::string& name);

bool has_field(const Family& family, std::string_view name);
// A field's name in the family's config.json. Empty if the file has no say in it.
std::string_view config_key(const Family& family, const ShapeField& field);

nlohmann::json field_json(const ShapeField& field, const ModelShape& shape);
// An InputError's text reads on from the field's name.
void read_field(const ShapeField& field, const nlohmann::json& value, ModelShape& shape);
void copy_field(const ShapeField& field, const ModelShape& from, ModelShape& to);

// The family's usual choices, with the sizes left open.
ModelShape family_defaults(const std::string& family);

// Gives the counts and sizes of heads their usual values where they are still open.
void derive_heads(ModelShape& shape);

// The same for the experts' sizes, once intermediate_size is known.
void derive_experts(ModelShape& shape);

// A dense model has ModelShape's own values for these, whatever its family.
void clear_expert_fields(ModelShape& shape);

// The first reason why no model can have this shape.
std::optional<ShapeFault> find_fault(const ModelShape& shape);

// "llama, mistral, ..."
std::string family_names();

}  // namespace lockstep
