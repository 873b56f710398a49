#include "model/hub/shape_fields.h"

#include <fmt/core.h>

#include <limits>

namespace lockstep {
namespace {

// Far above any real model, and low enough that no count of elements or bytes overflows.
constexpr double kMostWidth = 1 << 20;
constexpr double kMostCount = 1 << 12;
constexpr double kMostVocabulary = 1 << 24;
constexpr double kMostPositions = std::numeric_limits<int32_t>::max();

constexpr ShapeField kFields[] = {
    {"hidden_size", &ModelShape::hidden_size, true, 1, kMostWidth},
    {"num_hidden_layers", &ModelShape::num_hidden_layers, true, 1, kMostCount},
    {"num_attention_heads", &ModelShape::num_attention_heads, true, 1, kMostCount},
    {"num_key_value_heads", &ModelShape::num_key_value_heads, true, 1, kMostCount},
    {"head_dim", &ModelShape::head_dim, true, 2, kMostCount},
    {"intermediate_size", &ModelShape::intermediate_size, true, 1, 4 * kMostWidth},
    {"vocab_size", &ModelShape::vocab_size, true, 1, kMostVocabulary},
    {"tie_word_embeddings", &ModelShape::tie_word_embeddings, true, 0, 1},
    {"attention_bias", &ModelShape::attention_bias, true, 0, 1},
    {"mlp_bias", &ModelShape::mlp_bias, true, 0, 1},
    {"max_position_embeddings", &ModelShape::max_position_embeddings, false, 1, kMostPositions},
    {"rms_norm_eps", &ModelShape::rms_norm_eps, false, 1e-30, 1},
    {"rope_theta", &ModelShape::rope_theta, false, 1, 1e30},
    {"initializer_range", &ModelShape::initializer_range, false, 0, 1},
};

}  // namespace

std::span<const ShapeField> shape_fields() { return kFields; }

void derive_heads(ModelShape& shape) {
  if (shape.num_key_value_heads == 0) shape.num_key_value_heads = shape.num_attention_heads;
  if (shape.head_dim == 0 && shape.num_attention_heads > 0) {
    shape.head_dim = shape.hidden_size / shape.num_attention_heads;
  }
}

std::optional<ShapeFault> find_fault(const ModelShape& shape) {
  const int64_t heads = shape.num_attention_heads;
  // Even beside a head_dim of its own, since transformers loads no other Llama.
  if (heads > 0 && shape.hidden_size % heads != 0) {
    return ShapeFault{"num_attention_heads", fmt::format("is {}, which does not divide "
                                                         "hidden_size ({})",
                                                         heads, shape.hidden_size)};
  }
  for (const ShapeField& field : kFields) {
    const double value =
        std::visit([&](auto member) { return static_cast<double>(shape.*member); }, field.member);
    if (value >= field.least && value <= field.most) continue;
    return ShapeFault{field.name,
                      fmt::format("must be from {} to {}, not {}", field.least, field.most, value)};
  }
  if (heads % shape.num_key_value_heads != 0) {
    return ShapeFault{"num_key_value_heads",
                      fmt::format("is {}, which does not divide num_attention_heads ({})",
                                  shape.num_key_value_heads, heads)};
  }
  if (shape.head_dim % 2 != 0) {
    return ShapeFault{"head_dim", fmt::format("is {} but must be even, since RoPE turns pairs; it "
                                              "defaults to hidden_size / num_attention_heads",
                                              shape.head_dim)};
  }
  return std::nullopt;
}

}  // namespace lockstep
