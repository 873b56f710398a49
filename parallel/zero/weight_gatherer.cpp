#include "parallel/zero/weight_gatherer.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace lockstep {

void WeightGatherer::expect(std::deque<FlatIndices> uses) {
  require(uses_.empty(), "{} planned uses of weights never came", uses_.size());
  uses_ = std::move(uses);
}

void WeightGatherer::acquire(const FlatIndices& groups) {
  require(!uses_.empty() && uses_.front() == groups, "weights were used out of the planned order");
  start_gathering(groups);
  if (uses_.size() > 1) start_gathering(uses_[1]);
  for (const size_t index : groups) {
    ShardedParameter& flat = state_.groups()[index];
    const auto gathered = gathered_.find(index);
    const bool resident = gathered == gathered_.end();
    wait_for(resident ? flat.arrival : gathered->second.arrival);
    flat.buffer.attach_values(resident ? flat.weights : gathered->second.rows);
  }
}

void WeightGatherer::release() {
  const FlatIndices groups = std::move(uses_.front());
  uses_.pop_front();
  for (const size_t index : groups) {
    ShardedParameter& flat = state_.groups()[index];
    if (!flat.layout.buffer) flat.buffer.detach_values();
    const bool used_next = !uses_.empty() && std::ranges::count(uses_.front(), index) > 0;
    if (!used_next) gathered_.erase(index);
  }
}

void WeightGatherer::start_gathering(const FlatIndices& groups) {
  Backend& backend = state_.backend();
  for (const size_t index : groups) {
    ShardedParameter& flat = state_.groups()[index];
    if (flat.is_usable(flat.weights) || gathered_.contains(index)) continue;
    wait_for(flat.arrival);
    const Tensor rows = state_.passing_rows(flat, flat.weights.dtype, flat.shards->size());
    const EventPtr own_row_placed =
        copy_beside_compute(backend.device(), flat.weights, flat.own_row(rows), Stream::upload);
    gathered_[index] = {rows, flat.shards->all_gather(rows, own_row_placed)};
  }
}

}  // namespace lockstep
