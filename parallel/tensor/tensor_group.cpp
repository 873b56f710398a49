#include "parallel/tensor/tensor_group.h"

#include <vector>

#include "core/error.h"

namespace lockstep {

Var TensorGroup::all_gather_sequence(Tape& tape, const Var& own) const {
  if (size() == 1) return own;
  Var all = tape.record(gathered(tape, own.value),
                        [group = *this, slot = own.gradient](Tape& t, const Tensor& dy) {
                          t.add_gradient(slot, group.summed(t, dy));
                        });
  // Selective recompute keeps no more than the slice, and gathers it again.
  all.remake = [group = *this, slice = tape.save(own)](Tape& t) {
    return group.gathered(t, slice(t));
  };
  return all;
}

Var TensorGroup::reduce_scatter_sequence(Tape& tape, const Var& term) const {
  if (size() == 1) return term;
  return tape.record(summed(tape, term.value),
                     [group = *this, slot = term.gradient](Tape& t, const Tensor& dy) {
                       t.add_gradient(slot, group.gathered(t, dy));
                     });
}

View TensorGroup::own_tokens(const View& by_token) const {
  if (size() == 1 || !by_token) return by_token;
  const int64_t count = by_token.size() / size();
  return by_token.flat_range(rank() * count, count);
}

void TensorGroup::all_gather(Device& device, const Tensor& by_rank) const {
  if (size() > 1) peers_->all_gather(by_rank, device.record(Stream::compute))->finish();
}

Tensor TensorGroup::gathered(Tape& tape, const View& own) const {
  Device& device = tape.context().backend.device();
  Tensor all = tape.per_token(own.dtype, own.rows * size(), own.cols);
  device.copy(own, all.row_range(rank() * own.rows, own.rows), Stream::compute);
  all_gather(device, all.reshaped(size(), own.size()));
  return all;
}

Tensor TensorGroup::summed(Tape& tape, const Tensor& term) const {
  Device& device = tape.context().backend.device();
  const TokenSlice own = slice_at(0, term);
  const int64_t count = own.count * term.cols;
  const Tensor incoming = tape.like(term);
  device.copy(own.of(term), own.of(incoming), Stream::compute);
  peers_
      ->all_to_all(term.reshaped(size(), count), incoming.reshaped(size(), count), size(),
                   device.record(Stream::compute))
      ->finish();
  return sum_terms(tape, incoming);
}

Tensor TensorGroup::gather_slices(
    Tape& tape, const View& own,
    const std::function<void(const View& all, const TokenSlice&)>& use) const {
  Device& device = tape.context().backend.device();
  Tensor all = tape.per_token(own.dtype, own.rows * size(), own.cols);
  const TokenSlice mine = slice_at(0, all);
  device.copy(own, mine.of(all), Stream::compute);
  const EventPtr ready = device.record(Stream::compute);
  std::vector<TransferPtr> transfers(size());
  for (int distance = 1; distance < size(); ++distance) {
    transfers[distance] = shift(distance, all, mine, all, ready);
  }
  for (int distance = 0; distance < size(); ++distance) {
    wait_for(transfers[distance]);
    use(all, slice_at(-distance, all));
  }
  return all;
}

Tensor TensorGroup::reduce_slices(Tape& tape, const Tensor& term,
                                  const std::function<void(const TokenSlice&)>& make) const {
  Device& device = tape.context().backend.device();
  const Tensor incoming = tape.like(term);
  std::vector<TransferPtr> transfers(size());
  for (int distance = 1; distance < size(); ++distance) {
    const TokenSlice slice = slice_at(distance, term);
    make(slice);
    transfers[distance] = shift(distance, term, slice, incoming, device.record(Stream::compute));
  }
  const TokenSlice own = slice_at(0, term);
  make(own);
  device.copy(own.of(term), own.of(incoming), Stream::compute);
  for (TransferPtr& transfer : transfers) wait_for(transfer);
  return sum_terms(tape, incoming);
}

TokenSlice TensorGroup::slice_at(int distance, const View& all) const {
  require(all.rows % size() == 0, "{} tokens do not divide among {} ranks", all.rows, size());
  const int64_t count = all.rows / size();
  return {rank_at(distance) * count, count, distance == 0};
}

TransferPtr TensorGroup::shift(int distance, const Tensor& from, const TokenSlice& sent,
                               const Tensor& to, const EventPtr& ready) const {
  const TokenSlice received = slice_at(-distance, to);
  return peers_->exchange({{rank_at(distance), from.row_range(sent.first, sent.count)}},
                          {{rank_at(-distance), to.row_range(received.first, received.count)}},
                          ready);
}

// A library's reduce-scatter would round 16-bit terms at each addition, in an order of its own.
Tensor TensorGroup::sum_terms(Tape& tape, const View& terms) const {
  Tensor sum = tape.per_token(DType::fp32, terms.rows / size(), terms.cols);
  tape.kernels().sum_rows(terms.reshaped(size(), sum.size()), sum.reshaped(1, sum.size()),
                          Write::overwrite);
  if (terms.dtype == DType::fp32) return sum;
  Tensor rounded = tape.per_token(terms.dtype, sum.rows, sum.cols);
  tape.kernels().cast(sum, rounded);
  return rounded;
}

}  // namespace lockstep
