#pragma once

#include <span>
#include <string>
#include <vector>

#include "autograd/tape.h"
#include "parallel/actions.h"
#include "parallel/gradient_reducer.h"
#include "parallel/weight_gatherer.h"

namespace lockstep {

// What sharding needs to know of one link in a model's chain.
struct Unit {
  std::string name;
  GroupSet groups;  // a tied group is named by several units
  bool backward_reads_weights = true;
};

// Wraps a model's units, so that each finds its weights there and its gradients taken care of.
class ShardedUnits {
 public:
  ShardedUnits(std::vector<Unit> units, ShardedState& state, bool reproducible);

  // Every rank then carries out these actions, on all units. `norm_bins` takes the gradient's
  // squared norm, in parts that add up over ranks.
  void begin_step(std::span<const Action> actions, int64_t micro_batches, const View& norm_bins);
  void end_step() { reducer_.end_step(); }

  // A rank with no micro-batch in this round passes a function that does nothing.
  Function sharded(size_t unit, int64_t round, Function function);

 private:
  Tensor backward(size_t unit, int64_t round, Tape& tape, Tensor output_gradient);

  std::vector<Unit> units_;
  std::vector<size_t> owners_;  // by group: its first user, whose backward pass comes last
  Device& device_;
  WeightGatherer gatherer_;
  GradientReducer reducer_;
};

}  // namespace lockstep
