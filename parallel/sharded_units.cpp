#include "parallel/sharded_units.h"

#include <memory>
#include <utility>

namespace lockstep {

ShardedUnits::ShardedUnits(std::vector<Unit> units, ShardedState& state, bool reproducible)
    : units_(std::move(units)),
      owners_(state.groups().size()),
      device_(state.backend().device()),
      gatherer_(state),
      reducer_(state, reproducible) {
  for (size_t unit = units_.size(); unit-- > 0;) {
    for (const size_t group : units_[unit].groups) owners_[group] = unit;
  }
}

void ShardedUnits::begin_step(std::span<const Action> actions, int64_t micro_batches,
                              const View& norm_bins) {
  std::deque<GroupSet> uses;
  for (const Action& action : actions) {
    const bool forward = action.kind == Action::forward;
    for (size_t place = 0; place < units_.size(); ++place) {
      const Unit& unit = units_[forward ? place : units_.size() - 1 - place];
      if (forward || unit.backward_reads_weights) uses.push_back(unit.groups);
    }
  }
  gatherer_.expect(std::move(uses));
  reducer_.begin_step(micro_batches, norm_bins);
}

Function ShardedUnits::sharded(size_t unit, int64_t round, Function function) {
  return [this, unit, round, function = std::move(function)](Tape& tape, const Var& x) {
    const ProfileRange range(device_, units_[unit].name.c_str());
    auto inner =
        std::make_shared<Tape>(tape.context(), tape.recording() ? Keep::everything : Keep::nothing);
    gatherer_.acquire(units_[unit].groups);
    Tensor y = inner->forward(function, x.value);
    gatherer_.release();
    return tape.nest(x, std::move(y), [this, unit, round, inner](Tensor dy) {
      return backward(unit, round, *inner, std::move(dy));
    });
  };
}

Tensor ShardedUnits::backward(size_t unit, int64_t round, Tape& tape, Tensor output_gradient) {
  const auto& [name, groups, reads_weights] = units_[unit];
  const ProfileRange range(device_, name.c_str());
  if (reads_weights) gatherer_.acquire(groups);
  for (const size_t group : groups) reducer_.open(group, round);
  Tensor input_gradient = tape.backward(std::move(output_gradient));
  if (reads_weights) gatherer_.release();
  for (const size_t group : groups) {
    if (owners_[group] == unit) reducer_.close(group, round);
  }
  return input_gradient;
}

}  // namespace lockstep
