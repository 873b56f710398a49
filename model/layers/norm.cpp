#include "model/layers/norm.h"

namespace lockstep::nn {

Norm::Norm(const Scope& scope, const NormOptions& options, int64_t size)
    : options_(options),
      epsilon_(options.epsilon.value_or(static_cast<float>(scope.shape().rms_norm_eps))) {
  const auto vector = [&](Kind kind, const char* name, Initial initial) {
    const Parameter parameter{.name = (scope / name).name(),
                              .shape = {size == 0 ? scope.shape().hidden_size : size},
                              .initial = initial};
    return scope.model().declare({kind, {parameter}});
  };
  weight_ =
      vector(Kind::norm_weight, "weight", options.zero_centered ? Initial::zeros : Initial::ones);
  if (options.bias) bias_ = vector(Kind::norm_bias, "bias", Initial::zeros);
}

NormWeights Norm::weights(const Pass& pass) const {
  return {.weight = pass[weight_],
          .epsilon = epsilon_,
          .centered = options_.layer_norm,
          .bias = pass[bias_],
          .weight_offset = options_.zero_centered ? 1.0F : 0.0F};
}

}  // namespace lockstep::nn
