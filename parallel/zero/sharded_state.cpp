#include "parallel/zero/sharded_state.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "core/half.h"
#include "core/integers.h"

namespace lockstep {

// The replicas cut a row again, to sum it.
int64_t ShardedParameter::shard_size_for(int64_t elements) const {
  return round_up(ceil_div(elements, shards->size()), kNormBlock * replicas->size());
}

ShardedState::ShardedState(std::vector<FlatParameter> layouts, DType precision,
                           const ParallelOptions& options, Backend& backend, Mesh& mesh,
                           std::span<const StageOwnership> ownerships)
    : backend_(backend),
      mesh_(mesh),
      options_(options),
      precision_(precision),
      flats_(layouts.size()) {
  for (size_t index = 0; index < layouts.size(); ++index) {
    ShardedParameter& flat = flats_[index];
    flat.layout = std::move(layouts[index]);
    flat.axes = mesh.layout().axes_of(flat.layout);
    flat.shards = &mesh.along(flat.axes.shard);
    flat.replicas = &mesh.along(flat.axes.replica);
    if (flat.layout.frozen || flat.layout.buffer) flat.buffer.freeze();
    if (!ownerships.empty()) flat.ownership = ownerships[index];
    if (flat.ownership != StageOwnership::absent) allocate(flat);
  }
  for (ShardedParameter& flat : flats_) {
    for (const ShardedParameter& other : flats_) {
      if (other.shards != flat.shards || other.layout.buffer ||
          2 * other.shard_size > 3 * flat.shard_size)
        continue;
      flat.buffer_size = std::max(flat.buffer_size, other.shard_size);
    }
  }
}

void ShardedState::allocate(ShardedParameter& flat) const {
  Allocator& allocator = backend_.allocator();
  if (flat.layout.buffer) {
    flat.shard_size = flat.layout.size();
    flat.weights = allocator.zeros(DType::fp32, 1, flat.shard_size);
    flat.buffer.attach_values(flat.weights);
    flat.masters_are_weights = !flat.layout.frozen;
    if (flat.masters_are_weights) flat.masters = flat.weights;
    return;
  }
  const int64_t ranks = flat.shards->size();
  const auto rows = [&](int sharded_from) {
    return options_.zero_stage >= sharded_from ? 1 : ranks;
  };
  const auto place = [&](int sharded_from) {
    const bool offloaded = options_.offload == Offload::all && options_.zero_stage >= sharded_from;
    return offloaded ? Place::host : Place::device;
  };
  const Place master_place = options_.offload == Offload::none ? Place::device : Place::host;

  flat.shard_size = flat.shard_size_for(flat.layout.size());
  // Four blocks end on a multiple of 16 bytes, which collectives like.
  if (flat.layout.quantized)
    flat.shard_size = nf4_bytes(round_up(flat.shard_size, 4 * kNf4BlockSize));
  flat.weights = allocator.zeros(flat.layout.quantized ? DType::byte : precision_, rows(3),
                                 flat.shard_size, place(3));
  if (flat.layout.frozen) return;
  flat.gradients = allocator.zeros(DType::fp32, rows(2), flat.shard_size, place(2));
  flat.masters_are_weights = precision_ == DType::fp32 && master_place == place(3);
  if (flat.masters_are_weights) {
    flat.masters = options_.zero_stage == 0 ? flat.weights : flat.own_row(flat.weights);
  } else {
    flat.masters = allocator.zeros(DType::fp32, rows(1), flat.shard_size, master_place);
  }
}

int ShardedState::copies_of(const Parameter& parameter) const {
  return parameter.slice.count == 0 ? mesh_.tensor().size() : parameter.slice.copies;
}

bool ShardedState::has_first_copy(const ShardedParameter& flat, const Parameter& parameter) const {
  return flat.ownership != StageOwnership::tied_second &&
         mesh_.tensor().rank() % copies_of(parameter) == 0;
}

Tensor ShardedState::passing_rows(const ShardedParameter& flat, DType dtype, int64_t rows) const {
  const Tensor buffer = backend_.allocator().empty(dtype, rows, flat.buffer_size);
  return buffer.flat_range(0, rows * flat.shard_size).reshaped(rows, flat.shard_size);
}

Tensor ShardedState::updated_rows(const ShardedParameter& flat, const Tensor& rows) const {
  return flat.is_whole(flat.masters) ? rows : flat.own_row(rows);
}

int64_t ShardedState::first_updated(const ShardedParameter& flat) const {
  return flat.is_whole(flat.masters) ? 0 : flat.own_index() * flat.shard_size;
}

void ShardedState::add_shards(const ShardedParameter& flat, const Tensor& like_masters,
                              ShardExtent extent, std::vector<ParameterShard>& shards) const {
  if (!like_masters) return;
  const bool unique = extent == ShardExtent::unique;
  Tensor held = like_masters;
  int64_t first_held = first_updated(flat);
  if (unique && flat.layout.buffer) {
    if (mesh_.data_rank() != 0) return;
  } else if (unique) {
    // Replicas share out the row that they all have.
    const int64_t count = flat.shard_size / flat.replicas->size();
    const int64_t first_in_row = flat.replicas->rank() * count;
    held = flat.own_row(like_masters).flat_range(first_in_row, count);
    first_held = flat.own_index() * flat.shard_size + first_in_row;
  }
  for (const Parameter& parameter : flat.layout.parameters) {
    const int64_t first = std::max(first_held, parameter.offset);
    const int64_t end = std::min(first_held + held.size(), parameter.offset + parameter.size());
    if (first >= end || (unique && !has_first_copy(flat, parameter))) continue;
    shards.push_back(
        {&parameter, first - parameter.offset, held.flat_range(first - first_held, end - first)});
  }
}

void ShardedState::fill_frozen(const ReadElements& read) {
  wait_for_weights();
  for (ShardedParameter& flat : flats_) {
    if (!flat.layout.frozen || flat.ownership == StageOwnership::absent) continue;
    if (!backend_.device().only_counts()) read_own_row(flat, read);
    if (flat.weights.rows == 1) continue;
    flat.shards->all_gather(flat.weights, backend_.device().record(Stream::compute))->finish();
  }
}

void ShardedState::read_own_row(const ShardedParameter& flat, const ReadElements& read) const {
  constexpr int64_t kBufferElements = int64_t{1} << 20;
  const Tensor row = flat.own_row(flat.weights);
  const bool quantized = flat.layout.quantized;
  const int64_t row_size =
      quantized ? row.size() / nf4_bytes(kNf4BlockSize) * kNf4BlockSize : row.size();
  const int64_t row_first = flat.own_index() * row_size;
  std::vector<float> values;
  std::vector<std::byte> stored;
  std::vector<Nf4Block> blocks;
  for (const Parameter& parameter : flat.layout.parameters) {
    const int64_t end = std::min(row_first + row_size, parameter.offset + parameter.size());
    for (int64_t first = std::max(row_first, parameter.offset); first < end;
         first += kBufferElements) {
      const int64_t count = std::min(kBufferElements, end - first);
      values.resize(count);
      read(parameter, first - parameter.offset, values);
      if (quantized) {
        blocks.resize(count / kNf4BlockSize);
        quantize(values, blocks);
        upload_now(backend_.device(), blocks.data(),
                   row.flat_range(nf4_bytes(first - row_first), nf4_bytes(count)));
      } else {
        stored.resize(count * size_of(row.dtype));
        encode(values, row.dtype, stored.data());
        upload_now(backend_.device(), stored.data(), row.flat_range(first - row_first, count));
      }
      mesh_.progress();
    }
  }
}

int64_t ShardedState::bytes(Place place) const {
  const auto there = [&](const View& view) { return view.place == place ? view.bytes() : 0; };
  int64_t total = 0;
  for (const ShardedParameter& flat : flats_) {
    total += there(flat.weights) + there(flat.gradients);
    if (!flat.masters_are_weights) total += there(flat.masters);
  }
  return total;
}

void ShardedState::wait_for_weights() {
  for (ShardedParameter& flat : flats_) wait_for(flat.arrival);
}

}  // namespace lockstep
