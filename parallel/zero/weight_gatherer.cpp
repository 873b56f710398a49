#include "parallel/zero/weight_gatherer.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace lockstep {

void WeightGatherer::expect(std::deque<FlatIndices> uses) {
  require(uses_.empty(), "{} planned uses of weights never came", uses_.size());
  uses_ = std::move(uses);
}

void WeightGatherer::unshard(const FlatIndices& flats) {
  require(!uses_.empty() && uses_.front() == flats, "weights were used out of the planned order");
  start_gathering(flats);
  if (uses_.size() > 1) start_gathering(uses_[1]);
  for (const size_t index : flats) {
    ShardedParameter& flat = state_.flats()[index];
    const auto gathered = gathered_.find(index);
    const bool resident = gathered == gathered_.end();
    wait_for(resident ? flat.arrival : gathered->second.arrival);
    flat.buffer.attach_values(resident ? flat.weights : gathered->second.rows);
  }
}

void WeightGatherer::reshard() {
  const FlatIndices flats = std::move(uses_.front());
  uses_.pop_front();
  for (const size_t index : flats) {
    ShardedParameter& flat = state_.flats()[index];
    if (!flat.layout.buffer) flat.buffer.detach_values();
    const bool used_next = !uses_.empty() && std::ranges::count(uses_.front(), index) > 0;
    if (!used_next) gathered_.erase(index);
  }
}

void WeightGatherer::start_gathering(const FlatIndices& flats) {
  Backend& backend = state_.backend();
  for (const size_t index : flats) {
    ShardedParameter& flat = state_.flats()[index];
    if (flat.is_usable(flat.weights) || gathered_.contains(index)) continue;
    wait_for(flat.arrival);
    const Tensor rows = state_.passing_rows(flat, flat.weights.dtype, flat.shards->size());
    const EventPtr own_row_placed =
        copy_beside_compute(backend.device(), flat.weights, flat.own_row(rows), Stream::upload);
    gathered_[index] = {rows, flat.shards->all_gather(rows, own_row_placed)};
  }
}

}  // namespace lockstep
