#include "model/family.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {

#define FAMILY(name) Family name##_family();
#include "model/family_list.inc"
#undef FAMILY

std::span<const Family> families() {
  static const std::vector<Family> all = {
#define FAMILY(name) name##_family(),
#include "model/family_list.inc"
#undef FAMILY
  };
  return all;
}

const Family* find_family(std::string_view name) {
  const auto found = std::ranges::find(families(), name, &Family::name);
  return found == families().end() ? nullptr : &*found;
}

const Family& family_of(const ModelShape& shape) {
  const Family* family = find_family(shape.family);
  if (family == nullptr) fail("there is no model family {}", shape.family);
  return *family;
}

// What differs by layer, where the family's rule may decide.
bool ModelShape::is_sliding(int64_t layer) const {
  if (!sliding_window) return false;
  if (!layer_types.empty()) return layer_types.at(layer) == kSlidingAttention;
  if (const auto rule = family_of(*this).is_sliding) return rule(*this, layer);
  if (sliding_window_pattern) return (layer + 1) % *sliding_window_pattern != 0;
  return layer >= max_window_layers.value_or(0);
}

bool ModelShape::has_rope(int64_t layer) const {
  if (!no_rope_layers.empty()) return no_rope_layers.at(layer) != 0;
  if (no_rope_layer_interval) return (layer + 1) % *no_rope_layer_interval != 0;
  return !family_of(*this).learned_positions;
}

RopeSettings ModelShape::rope_of(int64_t layer) const {
  if (rope_local_base_freq && is_sliding(layer)) return {rotary_dim(), *rope_local_base_freq};
  RopeSettings rope{rotary_dim(), rope_theta, rope_scaling};
  if (outgrows_positions()) rope.longest_plain = max_position_embeddings;
  if (rope_scaling && rope_scaling->type == "longrope") {
    rope.longest_plain =
        static_cast<int64_t>(rope_scaling->original_max_position_embeddings.value_or(1));
  }
  return rope;
}

bool ModelShape::is_sparse(int64_t layer) const {
  return num_experts > 0 && layer >= first_k_dense_replace &&
         (layer + 1) % decoder_sparse_step == 0 && std::ranges::count(mlp_only_layers, layer) == 0;
}

}  // namespace lockstep
