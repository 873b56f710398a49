#pragma once

#include <cstdint>

#include "autograd/tape.h"
#include "parallel/comm/communicator.h"

namespace lockstep {

// The ranks of Megatron's tensor and sequence parallelism. From a layer's column-parallel matmul
// to its row-parallel one, each has all the tokens and some of the features. Between layers, for
// norms and residuals, each has all the features of an equal slice of the tokens, whose count
// size() must divide. For one rank, nothing here does anything.
//
// So a weight that several ranks hold gets only a part of its gradient on each; the gradient
// reducer adds those up.
class TensorGroup {
 public:
  explicit TensorGroup(Communicator& peers) : peers_(&peers) {}

  int rank() const { return peers_->rank(); }
  int size() const { return peers_->size(); }

  // From this rank's tokens to all of them. Backward, it sums the ranks' gradients.
  Var all_gather_sequence(Tape& tape, const Var& own) const;
  // From each rank's term for all tokens to their sum for this rank's, added in fp32 in rank order.
  Var reduce_scatter_sequence(Tape& tape, const Var& term) const;

  // This rank's slice of a row that has one value for each token; none for none.
  View own_tokens(const View& by_token) const;
  // In place and in the compute stream's order: row r of rank r reaches every rank.
  void all_gather(Device& device, const Tensor& by_rank) const;

 private:
  Tensor gathered(Tape& tape, const View& own) const;
  Tensor summed(Tape& tape, const Tensor& term) const;

  Communicator* peers_;
};

}  // namespace lockstep
