#include "parallel/zero/sharded_state.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "core/half.h"
#include "core/integers.h"

namespace lockstep {

ShardedState::ShardedState(std::vector<FlatParameter> groups, DType precision,
                           const ParallelOptions& options, Backend& backend, Mesh& mesh,
                           std::span<const StageOwnership> ownerships)
    : backend_(backend),
      mesh_(mesh),
      options_(options),
      precision_(precision),
      groups_(groups.size()) {
  for (size_t index = 0; index < groups.size(); ++index) {
    ShardedParameter& group = groups_[index];
    group.layout = std::move(groups[index]);
    if (group.layout.frozen) group.buffer.freeze();
    if (!ownerships.empty()) group.ownership = ownerships[index];
    if (group.ownership != StageOwnership::absent) allocate(group);
  }
  for (ShardedParameter& group : groups_) {
    for (const ShardedParameter& other : groups_) {
      if (2 * other.shard_size > 3 * group.shard_size) continue;
      group.buffer_size = std::max(group.buffer_size, other.shard_size);
    }
  }
}

void ShardedState::allocate(ShardedParameter& group) const {
  const int64_t ranks = communicator().size();
  const auto rows = [&](int sharded_from) {
    return options_.zero_stage >= sharded_from ? 1 : ranks;
  };
  const auto place = [&](int sharded_from) {
    const bool offloaded = options_.offload == Offload::all && options_.zero_stage >= sharded_from;
    return offloaded ? Place::host : Place::device;
  };
  const Place master_place = options_.offload == Offload::none ? Place::device : Place::host;

  Allocator& allocator = backend_.allocator();
  // The replicas cut a row again, to sum it.
  group.shard_size =
      round_up(ceil_div(group.layout.size(), ranks), kNormBlock * mesh_.replica().size());
  group.weights = allocator.zeros(precision_, rows(3), group.shard_size, place(3));
  if (group.layout.frozen) return;
  group.gradients = allocator.zeros(DType::fp32, rows(2), group.shard_size, place(2));
  group.masters_are_weights = precision_ == DType::fp32 && master_place == place(3);
  if (group.masters_are_weights) {
    group.masters = options_.zero_stage == 0 ? group.weights : own_row(group.weights);
  } else {
    group.masters = allocator.zeros(DType::fp32, rows(1), group.shard_size, master_place);
  }
}

int ShardedState::copies_of(const Parameter& parameter) const {
  return parameter.slice.count == 0 ? mesh_.tensor().size() : parameter.slice.copies;
}

bool ShardedState::has_first_copy(const ShardedParameter& group, const Parameter& parameter) const {
  return group.ownership != StageOwnership::tied_second &&
         mesh_.tensor().rank() % copies_of(parameter) == 0;
}

Tensor ShardedState::passing_rows(const ShardedParameter& group, DType dtype, int64_t rows) const {
  const Tensor buffer = backend_.allocator().empty(dtype, rows, group.buffer_size);
  return buffer.flat_range(0, rows * group.shard_size).reshaped(rows, group.shard_size);
}

Tensor ShardedState::own_row(const Tensor& rows) const {
  return is_whole(rows) ? rows.row_range(communicator().rank(), 1) : rows;
}

Tensor ShardedState::updated_rows(const ShardedParameter& group, const Tensor& rows) const {
  return is_whole(group.masters) ? rows : own_row(rows);
}

int64_t ShardedState::first_updated(const ShardedParameter& group) const {
  return is_whole(group.masters) ? 0 : communicator().rank() * group.shard_size;
}

void ShardedState::add_shards(const ShardedParameter& group, const Tensor& like_masters,
                              ShardExtent extent, std::vector<ParameterShard>& pieces) const {
  if (!group.is_trained()) return;
  const bool unique = extent == ShardExtent::unique;
  Tensor held = like_masters;
  int64_t first_held = first_updated(group);
  if (unique) {
    // Replicas share out the row that they all have.
    const int64_t count = group.shard_size / mesh_.replica().size();
    const int64_t first_in_row = mesh_.replica().rank() * count;
    held = own_row(like_masters).flat_range(first_in_row, count);
    first_held = communicator().rank() * group.shard_size + first_in_row;
  }
  for (const Parameter& parameter : group.layout.parameters) {
    const int64_t first = std::max(first_held, parameter.offset);
    const int64_t end = std::min(first_held + held.size(), parameter.offset + parameter.size());
    if (first >= end || (unique && !has_first_copy(group, parameter))) continue;
    pieces.push_back(
        {&parameter, first - parameter.offset, held.flat_range(first - first_held, end - first)});
  }
}

void ShardedState::fill_frozen(const ReadElements& read) {
  wait_for_weights();
  for (ShardedParameter& group : groups_) {
    if (!group.layout.frozen || group.ownership == StageOwnership::absent) continue;
    if (!backend_.device().only_counts()) read_own_row(group, read);
    if (group.weights.rows == 1) continue;
    communicator().all_gather(group.weights, backend_.device().record(Stream::compute))->finish();
  }
}

void ShardedState::read_own_row(const ShardedParameter& group, const ReadElements& read) const {
  constexpr int64_t kBufferElements = int64_t{1} << 20;
  const Tensor row = own_row(group.weights);
  const int64_t row_first = communicator().rank() * group.shard_size;
  std::vector<float> values;
  std::vector<std::byte> stored;
  for (const Parameter& parameter : group.layout.parameters) {
    const int64_t end = std::min(row_first + row.size(), parameter.offset + parameter.size());
    for (int64_t first = std::max(row_first, parameter.offset); first < end;
         first += kBufferElements) {
      const int64_t count = std::min(kBufferElements, end - first);
      values.resize(count);
      read(parameter, first - parameter.offset, values);
      stored.resize(count * size_of(precision_));
      encode(values, precision_, stored.data());
      upload_now(backend_.device(), stored.data(), row.flat_range(first - row_first, count));
      mesh_.progress();
    }
  }
}

int64_t ShardedState::bytes(Place place) const {
  const auto there = [&](const View& view) { return view.place == place ? view.bytes() : 0; };
  int64_t total = 0;
  for (const ShardedParameter& group : groups_) {
    total += there(group.weights) + there(group.gradients);
    if (!group.masters_are_weights) total += there(group.masters);
  }
  return total;
}

void ShardedState::wait_for_weights() {
  for (ShardedParameter& group : groups_) wait_for(group.arrival);
}

}  // namespace lockstep
