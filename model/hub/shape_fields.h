#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "model/family.h"

namespace lockstep {

// A member of ModelShape, under the name that config.json and Lockstep's config both give it.
struct ShapeField {
  // Which families have a choice of it. The last are those that list it among their fields.
  enum Scope : uint8_t { all, with_rope, listed };

  std::string_view name;
  std::variant<int64_t ModelShape::*, double ModelShape::*, bool ModelShape::*,
               std::string ModelShape::*, std::optional<int64_t> ModelShape::*,

               std::optional<RopeScaling> ModelShape::*>
      member;
  // Whether weights made under one value are of no use under another.
  bool shapes_tensors = true;
  double least = 1;
  double most = 1;
  Scope scope = all;
};

std::span<const ShapeField> shape_fields();
const ShapeField& shape_field(std::string_view name);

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

// The first reason why no model can have this shape.
std::optional<ShapeFault> find_fault(const ModelShape& shape);

// "llama, mistral, ..."
std::string family_names();

}  // namespace lockstep
