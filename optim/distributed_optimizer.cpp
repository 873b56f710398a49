#include "optim/distributed_optimizer.h"

#include <algorithm>

#include "optim/adamw.h"

namespace lockstep {

DistributedOptimizer::DistributedOptimizer(const OptimOptions& options, ShardedState& state,
                                           Kernels& host_kernels)
    : states_(state), updater_(state, host_kernels) {
  optimizers_.push_back(make_adamw(options, state, states_, [](const Parameter&) { return true; }));
}

void DistributedOptimizer::step(const OptimizerStep& step) {
  for (const auto& optimizer : optimizers_) optimizer->precondition(step);
  updater_.update([&](const ShardUpdate& shard) {
    for (const auto& optimizer : optimizers_) optimizer->update(shard, step);
  });
}

double clipping_factor(double norm, double limit) {
  // PyTorch's guard against a zero norm, kept so that runs can be compared with its own.
  constexpr double kGuard = 1e-6;
  return limit > 0 ? std::min(1.0, limit / (norm + kGuard)) : 1.0;
}

}  // namespace lockstep
