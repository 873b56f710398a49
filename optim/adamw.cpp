#include "optim/adamw.h"

#include <cmath>
#include <vector>

namespace lockstep {
namespace {

class AdamW final : public Optimizer {
 public:
  AdamW(const OptimOptions& options, const ShardedState& state, OptimizerStates& states,
        const ParameterFilter& filter)
      : options_(options), moments_(state.flats().size()) {
    for (size_t index = 0; index < moments_.size(); ++index) {
      for (const ParameterRun& run : updated_runs(state, index, filter)) {
        moments_[index].push_back(
            {run, states.declare("first_moments", run), states.declare("second_moments", run)});
      }
    }
  }

  void update(const ShardUpdate& shard, const OptimizerStep& step) override {
    for (const auto& [run, first, second] : moments_[shard.index]) {
      const ShardUpdate part = shard.range(run.first, run.count);
      shard.kernels.adamw({part.masters, part.gradients, first, second, part.weights},
                          constants(step, run));
    }
  }

 private:
  struct Moments {
    ParameterRun run;
    Tensor first;
    Tensor second;
  };

  AdamWStep constants(const OptimizerStep& step, const ParameterRun& run) const {
    const auto [beta1, beta2] = options_.betas;
    const auto t = static_cast<double>(step.update);
    return {.gradient_scale = static_cast<float>(step.gradient_scale),
            .beta1 = static_cast<float>(beta1),
            .one_minus_beta1 = static_cast<float>(1 - beta1),
            .beta2 = static_cast<float>(beta2),
            .one_minus_beta2 = static_cast<float>(1 - beta2),
            .second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, t))),
            .epsilon = static_cast<float>(options_.eps),
            .step_size = static_cast<float>(run.lr_factor * step.lr / (1 - std::pow(beta1, t))),
            .decay = run.decays ? static_cast<float>(1 - step.lr * options_.weight_decay) : 1};
  }

  OptimOptions options_;
  std::vector<std::vector<Moments>> moments_;  // by flat parameter
};

}  // namespace

std::unique_ptr<Optimizer> make_adamw(const OptimOptions& options, const ShardedState& state,
                                      OptimizerStates& states, const ParameterFilter& filter) {
  return std::make_unique<AdamW>(options, state, states, filter);
}

}  // namespace lockstep
