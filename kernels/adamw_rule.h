#pragma once

#include "core/view.h"

namespace lockstep {

// Vectors of one length.
struct AdamWViews {
  View master;         // fp32
  View gradient;       // fp32
  View first_moment;   // fp32
  View second_moment;  // fp32
  View working;        // optional, any floating type: receives the new master, rounded
};

struct AdamWStep {
  float gradient_scale = 1;  // undoes the loss scale, and clips
  float beta1 = 0;
  float one_minus_beta1 = 1;
  float beta2 = 0;
  float one_minus_beta2 = 1;
  float second_correction = 1;  // 1 / sqrt(1 - beta2^t)
  float epsilon = 0;
  float step_size = 0;  // lr / (1 - beta1^t)
  float decay = 1;      // 1 - lr * weight_decay
};

// The one order of IEEE operations that every back end follows, so that offload changes no bit.
// `Math` supplies correctly rounded fma, mul, div and sqrt, and a way to spread a constant.
template <typename Math, typename Value>
constexpr void adamw_rule(const Math& math, const AdamWStep& step, Value gradient, Value& first,
                          Value& second, Value& master) {
  const Value g = math.mul(gradient, math.constant(step.gradient_scale));
  const Value first_term = math.mul(math.constant(step.one_minus_beta1), g);
  const Value second_term = math.mul(math.mul(math.constant(step.one_minus_beta2), g), g);
  first = math.fma(math.constant(step.beta1), first, first_term);
  second = math.fma(math.constant(step.beta2), second, second_term);
  const Value denominator = math.fma(math.sqrt(second), math.constant(step.second_correction),
                                     math.constant(step.epsilon));
  master = math.fma(math.constant(-step.step_size), math.div(first, denominator),
                    math.mul(master, math.constant(step.decay)));
}

}  // namespace lockstep
