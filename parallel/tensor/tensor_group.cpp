#include "parallel/tensor/tensor_group.h"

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

// A library's reduce-scatter would round 16-bit terms at each addition, in an order of its own.
Tensor TensorGroup::summed(Tape& tape, const Tensor& term) const {
  require(term.rows % size() == 0, "{} tokens do not divide among {} ranks", term.rows, size());
  Device& device = tape.context().backend.device();
  const int64_t tokens = term.rows / size();
  const int64_t count = tokens * term.cols;
  const Tensor outgoing = term.reshaped(size(), count);
  const Tensor incoming = tape.like(term).reshaped(size(), count);
  device.copy(outgoing.row_range(rank(), 1), incoming.row_range(rank(), 1), Stream::compute);
  peers_->all_to_all(outgoing, incoming, size(), device.record(Stream::compute))->finish();

  Tensor sum = tape.per_token(DType::fp32, tokens, term.cols);
  tape.kernels().sum_rows(incoming, sum.reshaped(1, count), Write::overwrite);
  if (term.dtype == DType::fp32) return sum;
  Tensor rounded = tape.per_token(term.dtype, tokens, term.cols);
  tape.kernels().cast(sum, rounded);
  return rounded;
}

}  // namespace lockstep
