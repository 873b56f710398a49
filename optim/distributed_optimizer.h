#pragma once

#include <memory>
#include <vector>

#include "optim/optimizer.h"
#include "optim/optimizer_states.h"
#include "optim/options.h"

namespace lockstep {

// The optimizers that the options name, which between them update each trained parameter once.
class DistributedOptimizer {
 public:
  DistributedOptimizer(const OptimOptions& options, ShardedState& state, Kernels& host_kernels,
                       const FlatsOnTensorRank& flats_on);

  // Collective, and uses up the gradients. See ShardUpdater for what the host must have waited for.
  void step(const OptimizerStep& step);
  // Collective: after the masters have been filled from outside.
  void publish_masters() { updater_.publish_masters(); }

  const OptimizerStates& states() const { return states_; }

 private:
  OptimizerStates states_;
  ShardUpdater updater_;
  std::vector<std::unique_ptr<Optimizer>> optimizers_;
};

// How many fp32 values the optimizer keeps for each element of a trained parameter.
int states_per_element(const OptimOptions& options, const Parameter& parameter);

// What to multiply a gradient of this norm by, so that it is no longer than `limit` (0 for none).
double clipping_factor(double norm, double limit);

}  // namespace lockstep
