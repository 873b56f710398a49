#include "parallel/gradient_reducer.h"

#include <algorithm>
#include <utility>

namespace lockstep {

void GradientReducer::begin_step(int64_t micro_batches, const View& norm_bins) {
  micro_batches_ = micro_batches;
  norm_bins_ = norm_bins;
}

int GradientReducer::active_ranks(int64_t round) const {
  const int64_t ranks = state_.communicator().size();
  return static_cast<int>(std::clamp<int64_t>(micro_batches_ - round * ranks, 0, ranks));
}

bool GradientReducer::is_active(int64_t round) const {
  return state_.communicator().rank() < active_ranks(round);
}

bool GradientReducer::sums_locally(const ShardedGroup& group) const {
  return !reproducible_ && state_.is_usable(group.gradients);
}

bool GradientReducer::writes_in_place(const ShardedGroup& group, int64_t round) const {
  // A lone rank's first micro-batch would only be copied there.
  const bool first_of_all = round == 0 && state_.communicator().size() == 1;
  return sums_locally(group) || (first_of_all && state_.is_usable(group.gradients));
}

Tensor GradientReducer::new_rows(const ShardedGroup& group, int64_t rows) const {
  return state_.passing_rows(group, DType::fp32, rows);
}

void GradientReducer::open(size_t index, int64_t round) {
  ShardedGroup& group = state_.groups()[index];
  if (!is_active(round) || group.buffer.has_gradients()) return;
  if (writes_in_place(group, round)) {
    group.buffer.lend_gradients(group.gradients, round == 0 ? Write::overwrite : Write::accumulate);
    return;
  }
  Tensor rows = new_rows(group, state_.communicator().size());
  // No op writes the padding, and the norm reads it.
  const int64_t used = group.layout.size();
  if (used < rows.size()) {
    state_.backend().device().zero(rows.flat_range(used, rows.size() - used), Stream::compute);
  }
  group.buffer.lend_gradients(std::move(rows), Write::overwrite);
}

void GradientReducer::close(size_t index, int64_t round) {
  ShardedGroup& group = state_.groups()[index];
  Exchange exchange{.index = index, .last = active_ranks(round + 1) == 0};
  if (is_active(round)) exchange.outgoing = group.buffer.reclaim_gradients(group.layout.size());
  if (sums_locally(group) && !exchange.last) return;

  exchange.senders = active_ranks(sums_locally(group) ? 0 : round);
  exchange.in_place = writes_in_place(group, round);
  if (exchange.in_place) exchange.outgoing = group.gradients;
  const bool sum_begun = exchange.in_place ? is_active(0) : round > 0;
  exchange.write = sum_begun ? Write::accumulate : Write::overwrite;

  complete_pending();
  fetch_sum(exchange);
  if (state_.communicator().size() > 1) send(exchange);
  pending_ = std::move(exchange);
  if (!pending_->transfer && !pending_->sum_arrival) complete_pending();
}

// Offloaded sums visit the device, so that the host never has to wait for them.
void GradientReducer::fetch_sum(Exchange& exchange) const {
  const ShardedGroup& group = state_.groups()[exchange.index];
  if (group.gradients.place == Place::device) {
    exchange.sum = state_.own_row(group.gradients);
    return;
  }
  exchange.sum = new_rows(group, 1);
  if (exchange.write == Write::overwrite) return;
  Device& device = state_.backend().device();
  exchange.sum_arrival = transfer_until(
      device, copy_beside_compute(device, group.gradients, exchange.sum, Stream::upload), {});
}

void GradientReducer::send(Exchange& exchange) const {
  const ShardedGroup& group = state_.groups()[exchange.index];
  Communicator& communicator = state_.communicator();
  Device& device = state_.backend().device();
  if (reproducible_ || !communicator.prefers_reduce_scatter()) {
    exchange.incoming = new_rows(group, communicator.size());
    exchange.transfer = communicator.all_to_all(exchange.outgoing, exchange.incoming,
                                                exchange.senders, device.record(Stream::compute));
    return;
  }
  if (communicator.rank() >= exchange.senders) {
    if (!exchange.outgoing) exchange.outgoing = new_rows(group, communicator.size());
    device.zero(exchange.outgoing, Stream::compute);
  }
  exchange.transfer =
      communicator.reduce_scatter(exchange.outgoing, device.record(Stream::compute));
}

void GradientReducer::add_received(Exchange& exchange) const {
  const auto add = [&](const View& rows) {
    if (rows.rows == 0) return;
    state_.backend().kernels().sum_rows(rows, exchange.sum, exchange.write);
    exchange.write = Write::accumulate;
  };
  const int rank = state_.communicator().rank();
  if (exchange.incoming) add(exchange.incoming.row_range(0, std::min(rank, exchange.senders)));
  if (exchange.outgoing && !exchange.in_place) add(state_.own_row(exchange.outgoing));
  if (exchange.incoming && rank < exchange.senders) {
    add(exchange.incoming.row_range(rank + 1, exchange.senders - rank - 1));
  }
}

void GradientReducer::complete_pending() {
  // Settling it here also keeps a sum from being fetched before it has been stored.
  settle(download_);
  if (!pending_) return;
  Exchange exchange = std::move(*pending_);
  pending_.reset();
  settle(exchange.transfer);
  settle(exchange.sum_arrival);
  add_received(exchange);

  const ShardedGroup& group = state_.groups()[exchange.index];
  Device& device = state_.backend().device();
  if (exchange.last) state_.backend().kernels().exact_sum_squares(exchange.sum, norm_bins_);
  if (group.gradients.place == Place::host) {
    const EventPtr stored =
        copy_beside_compute(device, exchange.sum, group.gradients, Stream::download);
    download_ = transfer_until(device, stored, {exchange.sum});
  } else if (exchange.last && group.masters.rows > 1) {
    // At stage 0 every rank updates every row.
    gathers_.push_back(
        state_.communicator().all_gather(group.gradients, device.record(Stream::compute)));
  }
}

void GradientReducer::end_step() {
  complete_pending();
  settle(download_);
  for (TransferPtr& gather : gathers_) settle(gather);
  gathers_.clear();
}

}  // namespace lockstep
