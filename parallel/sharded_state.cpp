#include "parallel/sharded_state.h"

#include <algorithm>
#include <utility>

#include "core/integers.h"

namespace lockstep {

ShardedState::ShardedState(std::vector<ParameterGroup> groups, DType precision,
                           const ParallelOptions& options, Backend& backend,
                           Communicator& communicator)
    : backend_(backend), communicator_(communicator), groups_(groups.size()) {
  const int64_t ranks = communicator.size();
  const auto rows = [&](int sharded_from) {
    return options.zero_stage >= sharded_from ? 1 : ranks;
  };
  const auto place = [&](int sharded_from) {
    const bool offloaded = options.offload == Offload::all && options.zero_stage >= sharded_from;
    return offloaded ? Place::host : Place::device;
  };
  const Place master_place = options.offload == Offload::none ? Place::device : Place::host;

  Allocator& allocator = backend.allocator();
  for (size_t index = 0; index < groups.size(); ++index) {
    ShardedGroup& group = groups_[index];
    group.layout = std::move(groups[index]);
    group.shard_size = round_up(ceil_div(group.layout.size(), ranks), kNormBlock);
    group.weights = allocator.zeros(precision, rows(3), group.shard_size, place(3));
    group.gradients = allocator.zeros(DType::fp32, rows(2), group.shard_size, place(2));
    group.masters_are_weights = precision == DType::fp32 && master_place == place(3);
    if (group.masters_are_weights) {
      group.masters = options.zero_stage == 0 ? group.weights : own_row(group.weights);
    } else {
      group.masters = allocator.zeros(DType::fp32, rows(1), group.shard_size, master_place);
    }
  }
  for (ShardedGroup& group : groups_) {
    for (const ShardedGroup& other : groups_) {
      if (2 * other.shard_size > 3 * group.shard_size) continue;
      group.buffer_size = std::max(group.buffer_size, other.shard_size);
    }
  }
}

Tensor ShardedState::passing_rows(const ShardedGroup& group, DType dtype, int64_t rows) const {
  const Tensor buffer = backend_.allocator().empty(dtype, rows, group.buffer_size);
  return buffer.flat_range(0, rows * group.shard_size).reshaped(rows, group.shard_size);
}

Tensor ShardedState::own_row(const Tensor& rows) const {
  return is_whole(rows) ? rows.row_range(communicator_.rank(), 1) : rows;
}

Tensor ShardedState::updated_rows(const ShardedGroup& group, const Tensor& rows) const {
  return is_whole(group.masters) ? rows : own_row(rows);
}

int64_t ShardedState::first_updated(const ShardedGroup& group) const {
  return is_whole(group.masters) ? 0 : communicator_.rank() * group.shard_size;
}

void ShardedState::add_pieces(const ShardedGroup& group, const Tensor& like_masters, Extent extent,
                              std::vector<Piece>& pieces) const {
  const bool unique = extent == Extent::unique;
  const Tensor held = unique ? own_row(like_masters) : like_masters;
  const int64_t first_held =
      unique ? communicator_.rank() * group.shard_size : first_updated(group);
  for (const Parameter& parameter : group.layout.parameters) {
    const int64_t first = std::max(first_held, parameter.offset);
    const int64_t end = std::min(first_held + held.size(), parameter.offset + parameter.size());
    if (first >= end) continue;
    pieces.push_back(
        {&parameter, first - parameter.offset, held.flat_range(first - first_held, end - first)});
  }
}

int64_t ShardedState::bytes(Place place) const {
  const auto there = [&](const View& view) { return view.place == place ? view.bytes() : 0; };
  int64_t total = 0;
  for (const ShardedGroup& group : groups_) {
    total += there(group.weights) + there(group.gradients);
    if (!group.masters_are_weights) total += there(group.masters);
  }
  return total;
}

void ShardedState::settle_weights() {
  for (ShardedGroup& group : groups_) settle(group.arrival);
}

}  // namespace lockstep
