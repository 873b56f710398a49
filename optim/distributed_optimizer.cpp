#include "optim/distributed_optimizer.h"

#include <algorithm>

#include "optim/adamw.h"
#include "optim/muon.h"

namespace lockstep {
namespace {

OptimizerKind optimizer_of(const OptimOptions& options, const Parameter& parameter) {
  return parameter.matrix.empty() ? OptimizerKind::adamw : options.name;
}

}  // namespace

DistributedOptimizer::DistributedOptimizer(const OptimOptions& options, ShardedState& state,
                                           Kernels& host_kernels, const FlatsOnTensorRank& flats_on)
    : states_(state), updater_(state, host_kernels) {
  const auto given_to = [&options](OptimizerKind kind) {
    return [&options, kind](const Parameter& each) { return optimizer_of(options, each) == kind; };
  };
  optimizers_.push_back(make_adamw(options, state, states_, given_to(OptimizerKind::adamw)));
  if (options.name == OptimizerKind::muon) {
    optimizers_.push_back(
        make_muon(options, state, states_, given_to(OptimizerKind::muon), flats_on));
  }
}

void DistributedOptimizer::step(const OptimizerStep& step) {
  for (const auto& optimizer : optimizers_) optimizer->precondition(step);
  updater_.update([&](const ShardUpdate& shard) {
    for (const auto& optimizer : optimizers_) optimizer->update(shard, step);
  });
}

int states_per_element(const OptimOptions& options, const Parameter& parameter) {
  return optimizer_of(options, parameter) == OptimizerKind::muon ? 1 : 2;
}

double clipping_factor(double norm, double limit) {
  // PyTorch's guard against a zero norm, kept so that runs can be compared with its own.
  constexpr double kGuard = 1e-6;
  return limit > 0 ? std::min(1.0, limit / (norm + kGuard)) : 1.0;
}

}  // namespace lockstep
