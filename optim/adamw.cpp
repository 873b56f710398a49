#include "optim/adamw.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

AdamWStep constants_of(const OptimOptions& options, int64_t update, double lr,
                       double gradient_scale, bool decays, double rate_factor) {
  const auto [beta1, beta2] = options.betas;
  const auto t = static_cast<double>(update);
  return {.gradient_scale = static_cast<float>(gradient_scale),
          .beta1 = static_cast<float>(beta1),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, t))),
          .epsilon = static_cast<float>(options.eps),
          .step_size = static_cast<float>(rate_factor * lr / (1 - std::pow(beta1, t))),
          .decay = decays ? static_cast<float>(1 - lr * options.weight_decay) : 1};
}

}  // namespace

AdamW::AdamW(const OptimOptions& options, const ShardedState& state, const RateFactor& rate_factor)
    : options_(options) {
  Allocator& allocator = state.backend().allocator();
  for (const ShardedParameter& group : state.groups()) {
    Moments& moments = moments_.emplace_back();
    std::vector<Run>& runs = runs_.emplace_back();
    if (!group.is_trained()) continue;
    const View& like = group.masters;
    moments = {allocator.zeros(DType::fp32, like.rows, like.cols, like.place),
               allocator.zeros(DType::fp32, like.rows, like.cols, like.place)};
    for (const Parameter& parameter : group.layout.parameters) {
      const double factor = rate_factor ? rate_factor(parameter) : 1;
      if (runs.empty() || runs.back().decays != parameter.decays ||
          runs.back().rate_factor != factor) {
        runs.push_back({parameter.offset, parameter.offset, parameter.decays, factor});
      }
      runs.back().end += parameter.size();
    }
  }
}

void AdamW::step(ShardUpdater& updater, int64_t update, double lr, double gradient_scale) {
  updater.update([&](const ShardUpdate& shard) {
    const Moments& moments = moments_[shard.index];
    for (const Run& run : runs_[shard.index]) {
      const int64_t first = std::max<int64_t>(run.first - shard.first, 0);
      const int64_t end = std::min(run.end - shard.first, shard.masters.size());
      if (first >= end) continue;
      const auto part = [&](const View& view) {
        return view ? view.flat_range(first, end - first) : view;
      };
      shard.kernels.adamw(
          {part(shard.masters), part(shard.gradients), part(moments.first), part(moments.second),
           part(shard.weights)},
          constants_of(options_, update, lr, gradient_scale, run.decays, run.rate_factor));
    }
  });
}

int64_t AdamW::bytes(Place place) const {
  int64_t total = 0;
  for (const auto& [first, second] : moments_) {
    if (first.place == place) total += first.bytes() + second.bytes();
  }
  return total;
}

double clipping_factor(double norm, double limit) {
  // PyTorch's guard against a zero norm, kept so that runs can be compared with its own.
  constexpr double kGuard = 1e-6;
  return limit > 0 ? std::min(1.0, limit / (norm + kGuard)) : 1.0;
}

}  // namespace lockstep
