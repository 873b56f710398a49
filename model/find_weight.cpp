#include "model/find_weight.h"

#include <algorithm>
#include <memory>

#include "autograd/row_overlay.h"
#include "core/error.h"
#include "model/family.h"
#include "model/token_tables.h"

namespace lockstep {

const Parameter* find_parameter(const ShardedParameter& group, const std::string& ending) {
  const std::vector<Parameter>& all = group.layout.parameters;
  const auto found =
      std::ranges::find_if(all, [&](const Parameter& one) { return one.name.ends_with(ending); });
  return found == all.end() ? nullptr : &*found;
}

Weight find_weight(const WeightGroups& groups, const std::vector<std::string>& modules,
                   const std::string& kind) {
  if (modules.empty()) return {};
  const bool copied = groups.lora != nullptr && find_parameter(*groups.lora, modules[0] + kind);
  ShardedParameter& group = copied ? *groups.lora : groups.own;
  const Parameter* first = find_parameter(group, modules[0] + kind);
  if (first == nullptr) return {};
  int64_t size = 0;
  for (const std::string& module : modules) {
    const Parameter* next = find_parameter(group, module + kind);
    if (next == nullptr || next->offset != first->offset + size) {
      fail("{} does not follow {}", module, first->name);
    }
    size += next->size();
  }
  const int64_t cols = first->shape.size() == 1 ? size : first->held_shape().back();
  return {group.buffer, first->offset, size / cols, cols};
}

Norm find_norm(const WeightGroups& groups, const std::string& module, const ModelShape& shape) {
  return {.gain = find_weight(groups, {module}),
          .epsilon = static_cast<float>(shape.rms_norm_eps),
          .centered = family_of(shape).layer_norm,
          .bias = find_weight(groups, {module}, ".bias")};
}

Weight find_table(const WeightGroups& groups, const std::string& module, const LoraOptions& lora) {
  Weight table = find_weight(groups, {module});
  const Weight rows = find_weight(groups, {module}, groups.lora ? kTrainedRows : kStartingRows);
  if (!rows) return table;
  const int64_t first_id = find_parameter(groups.own, module + ".weight")->slice.first;
  table.set_overlay(
      std::make_shared<RowOverlay>(rows, lora.trainable_token_indices, first_id, table.rows()));
  return table;
}

}  // namespace lockstep
