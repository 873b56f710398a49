#include "optim/optimizer_states.h"

#include <algorithm>
#include <span>
#include <utility>

namespace lockstep {

std::vector<ParameterRun> updated_runs(const ShardedState& state, size_t index,
                                       const ParameterFilter& filter) {
  const ShardedParameter& flat = state.flats()[index];
  std::vector<ParameterRun> runs;
  if (!flat.is_trained()) return runs;
  const int64_t first_updated = state.first_updated(flat);
  for (const Parameter& parameter : flat.layout.parameters) {
    const int64_t first = std::max(parameter.offset, first_updated);
    const int64_t end =
        std::min(parameter.offset + parameter.size(), first_updated + flat.masters.size());
    if (first >= end || !filter(parameter)) continue;
    if (runs.empty() || runs.back().first + runs.back().count != first ||
        runs.back().decays != parameter.decays || runs.back().lr_factor != parameter.lr_factor) {
      runs.push_back({index, first, 0, parameter.decays, parameter.lr_factor});
    }
    runs.back().count += end - first;
  }
  return runs;
}

Tensor OptimizerStates::declare(std::string name, const ParameterRun& run) {
  const Place place = state_.flats()[run.index].masters.place;
  Tensor values = state_.backend().allocator().zeros(DType::fp32, 1, run.count, place);
  declared_[run.index].push_back({std::move(name), run.first, values});
  return values;
}

StateShards OptimizerStates::shards(ShardExtent extent) const {
  StateShards all;
  for (size_t index = 0; index < declared_.size(); ++index) {
    const ShardedParameter& flat = state_.flats()[index];
    const size_t earlier = all.masters.size();
    state_.add_shards(flat, flat.masters, extent, all.masters);
    for (const auto& [name, first, values] : declared_[index]) {
      for (const ParameterShard& master : std::span(all.masters).subspan(earlier)) {
        const int64_t within = master.parameter->offset + master.first - first;
        if (within < 0 || within >= values.size()) continue;
        all.optimizer[name].push_back(
            {master.parameter, master.first, values.flat_range(within, master.values.size())});
      }
    }
  }
  return all;
}

int64_t OptimizerStates::bytes(Place place) const {
  int64_t total = 0;
  for (const std::vector<Declared>& states : declared_) {
    for (const Declared& each : states)
      total += each.values.place == place ? each.values.bytes() : 0;
  }
  return total;
}

}  // namespace lockstep
