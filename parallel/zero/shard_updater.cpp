#include "parallel/zero/shard_updater.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

View as_row(const View& rows) { return rows.reshaped(1, rows.size()); }

bool is_offloaded(const ShardedParameter& flat) { return flat.masters.place == Place::host; }

}  // namespace

ShardUpdater::ShardUpdater(ShardedState& state, Kernels& host_kernels)
    : state_(state), host_kernels_(host_kernels) {
  for (size_t index = 0; index < state.flats().size(); ++index) {
    if (state.flats()[index].is_trained()) trained_.push_back(index);
  }
  const ShardedParameter& largest = *std::ranges::max_element(
      state.flats(), {}, [](const ShardedParameter& flat) { return flat.masters.size(); });
  if (!is_offloaded(largest)) return;
  Allocator& allocator = state.backend().allocator();
  const int64_t count = largest.masters.size();
  const DType precision = largest.weights.dtype;
  for (Staging& staging : staging_) {
    if (largest.gradients.place == Place::device) {
      staging.gradients = allocator.zeros(DType::fp32, 1, count, Place::host);
    }
    if (largest.weights.place == Place::device && precision != DType::fp32) {
      staging.weights = allocator.zeros(precision, 1, count, Place::host);
    }
  }
}

void ShardUpdater::publish_masters() {
  state_.wait_for_weights();
  state_.mesh().all().block_host(state_.backend().device().record(Stream::compute));
  run(
      [](const ShardUpdate& shard) {
        if (shard.weights) shard.kernels.cast(shard.masters, shard.weights);
      },
      false);
}

void ShardUpdater::run(const Rule& rule, bool with_gradients) {
  Backend& backend = state_.backend();
  const size_t count = trained_.size();
  const bool downloads = with_gradients && staging_[0].gradients;
  if (downloads) start_download(0);
  for (size_t turn = 0; turn < count; ++turn) {
    const size_t index = trained_[turn];
    ShardedParameter& flat = state_.flats()[index];
    if (downloads && turn + 1 < count) start_download(turn + 1);
    EventPtr uploaded;
    if (is_offloaded(flat)) {
      uploaded = update_on_host(rule, turn);
    } else {
      rule(resident_views(backend.kernels(), index));
    }
    if (flat.weights.rows > flat.masters.rows) {
      const EventPtr ready = uploaded ? uploaded : backend.device().record(Stream::compute);
      flat.arrival = flat.shards->all_gather(flat.weights, ready);
    } else if (uploaded) {
      flat.arrival = transfer_until(backend.device(), uploaded, {});
    }
    state_.mesh().progress();
  }
}

ShardUpdate ShardUpdater::resident_views(Kernels& kernels, size_t index) const {
  const ShardedParameter& flat = state_.flats()[index];
  return {kernels,
          index,
          state_.first_updated(flat),
          as_row(flat.masters),
          as_row(state_.updated_rows(flat, flat.gradients)),
          flat.masters_are_weights ? View{} : as_row(state_.updated_rows(flat, flat.weights))};
}

void ShardUpdater::start_download(size_t turn) {
  Device& device = state_.backend().device();
  const View gradients = resident_views(host_kernels_, trained_[turn]).gradients;
  Staging& staging = staging_[turn % staging_.size()];
  device.copy(gradients, staging.gradients.flat_range(0, gradients.size()), Stream::download);
  staging.downloaded = device.record(Stream::download);
}

// Returns the end of the upload, if the weights needed one.
EventPtr ShardUpdater::update_on_host(const Rule& rule, size_t turn) {
  Staging& staging = staging_[turn % staging_.size()];
  ShardUpdate shard = resident_views(host_kernels_, trained_[turn]);
  const int64_t count = shard.masters.size();
  if (staging.downloaded) {
    std::exchange(staging.downloaded, nullptr)->block_host();
    shard.gradients = staging.gradients.flat_range(0, count);
  }
  if (!shard.weights || shard.weights.place == Place::host) {
    rule(shard);
    return nullptr;
  }

  // In fp32 the masters go up as they are.
  const View on_device = std::exchange(shard.weights, {});
  if (staging.weights) {
    if (staging.uploaded) staging.uploaded->block_host();
    shard.weights = staging.weights.flat_range(0, count);
  }
  rule(shard);
  Device& device = state_.backend().device();
  device.copy(shard.weights ? shard.weights : shard.masters, on_device, Stream::upload);
  staging.uploaded = device.record(Stream::upload);
  return staging.uploaded;
}

}  // namespace lockstep
