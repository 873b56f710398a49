#include "model/part.h"

#include <fmt/format.h>

#include <utility>

#include "model/family.h"

namespace lockstep {

std::optional<std::string> tensor_split_fault(const ModelShape& shape, int64_t ranks) {
  if (shape.num_attention_heads % ranks != 0) {
    return fmt::format("{} does not divide model.num_attention_heads ({})", ranks,
                       shape.num_attention_heads);
  }
  if (const int64_t keys = shape.num_key_value_heads; keys % ranks != 0 && ranks % keys != 0) {
    return fmt::format("{} is neither a divisor nor a multiple of model.num_key_value_heads ({})",
                       ranks, keys);
  }
  const bool learned = family_of(shape).learned_positions;
  const std::pair<const char*, int64_t> extents[] = {
      {"vocab_size", shape.vocab_size},
      {"intermediate_size", shape.intermediate_size},
      {"moe_intermediate_size", shape.expert_size()},
      {"shared_expert_intermediate_size", shape.shared_expert_intermediate_size.value_or(ranks)},
      {"max_position_embeddings", learned ? shape.max_position_embeddings : ranks}};
  for (const auto& [key, extent] : extents) {
    if (extent > 0 && extent < ranks)
      return fmt::format("{} is more than model.{} ({})", ranks, key, extent);
  }
  return std::nullopt;
}

}  // namespace lockstep
