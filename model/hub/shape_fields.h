#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "model/options.h"

namespace lockstep {

// A member of ModelShape, under the name that config.json and Lockstep's config both give it.
struct ShapeField {
  std::string_view name;
  std::variant<int64_t ModelShape::*, double ModelShape::*, bool ModelShape::*> member;
  // Whether weights made under one value are of no use under another.
  bool shapes_tensors = true;
  double least = 1;
  double most = 1;
};

std::span<const ShapeField> shape_fields();

// Gives head_dim and num_key_value_heads their usual values where they are still 0.
void derive_heads(ModelShape& shape);

struct ShapeFault {
  std::string_view field;
  std::string problem;  // reads on from the field's name
};

// The first reason why no model can have this shape.
std::optional<ShapeFault> find_fault(const ModelShape& shape);

}  // namespace lockstep
