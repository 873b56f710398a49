#pragma once

#include <span>

#include "parallel/zero/reduction.h"

namespace lockstep {

// Sums gradients along one data-parallel axis, by the route that sends least between nodes.
class AxisReducer {
 public:
  // `ordered` keeps every sum in rank order.
  AxisReducer(ShardedState& state, Axis axis, bool ordered);

  ReductionPtr reduce(const ShardedParameter& flat, Terms terms) const;
  // No reduction has more. Groups whose ranks go on to talk along the other data-parallel axis get
  // the same number, however each lies in nodes.
  int hops() const { return hops_; }

  // An all-gather, after which all ranks have the same bits in every row, their own included.
  TransferPtr share(const ShardedParameter& flat, const Tensor& rows) const;

 private:
  GradientFormat format_of(const ShardedParameter& flat) const;
  bool uses_library() const;

  ShardedState& state_;
  Communicator& reducers_;
  Communicator& gatherers_;
  NodeSpans nodes_;
  bool ordered_;
  bool chains_;
  int hops_ = 1;
};

// In place and unpacked: the sum over the given ranks, with the same bits on each.
void sum_among(Backend& backend, Communicator& peers, std::span<const int> members,
               const Tensor& values);

}  // namespace lockstep
