#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/expert_arguments.h"
#include "kernels/scalar_rules.h"

// The arithmetic of top-k routing that every back end shares.
namespace lockstep {

// Keeps a sum of scores that have all underflowed from dividing by zero.
constexpr float kScoreEpsilon = 1e-20F;

// A key that is larger for the better candidate, and never 0. NaN is the best of all, so that it
// reaches the output.
constexpr uint64_t choice_key(float value, int index) {
  const auto bits = std::bit_cast<uint32_t>(value + 0.0F);  // -0 becomes 0
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  const uint32_t order = is_nan ? ~0U : bits >> 31 != 0 ? ~bits : bits | 0x80000000;
  return uint64_t{order} << 32 | ~static_cast<uint32_t>(index);
}

constexpr int chosen_index(uint64_t key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

// A group of `size` experts is ranked by the sum of its two best values.
constexpr uint64_t group_key(const float* values, int size, int group) {
  const float* own = values + int64_t{group} * size;
  uint64_t best = 0;
  uint64_t second = 0;
  for (int i = 0; i < size; ++i) {
    const uint64_t key = choice_key(own[i], i);
    if (key > second) second = key > best ? best : key;
    if (key > best) best = key;
  }
  return choice_key(own[chosen_index(best)] + (size > 1 ? own[chosen_index(second)] : 0), group);
}

// What a token's scores depend on, besides each expert's own logit.
struct RouterRow {
  RouterScore kind;
  float largest;
  float sum;  // of exp(logit - largest)

  LOCKSTEP_RULE float softmax(float logit) const { return expf(logit - largest) / sum; }
  LOCKSTEP_RULE float score(float logit) const {
    return kind == RouterScore::softmax ? softmax(logit) : 1 / (1 + expf(-logit));
  }
  LOCKSTEP_RULE float log_sum_exp() const { return largest + logf(sum); }

  // `own` is the logit's score, and `total` the sum of all. `dscore` is the gradient that this
  // score gets through the weights, and `mean_dscore` and `mean_dprobability` are means under the
  // probabilities.
  LOCKSTEP_RULE float dlogit(float logit, float own, float total, float dscore, float mean_dscore,
                             float dprobability, float mean_dprobability, float dz_loss) const {
    const float through_probabilities = (dprobability - mean_dprobability) / total;
    const float gradient = kind == RouterScore::softmax
                               ? own * (dscore - mean_dscore + through_probabilities)
                               : own * (1 - own) * (dscore + through_probabilities);
    return dz_loss == 0 ? gradient : gradient + 2 * dz_loss * log_sum_exp() * softmax(logit);
  }
};

// The gradient of a chosen score. `divisor` is the chosen scores' sum with its epsilon, and `dot`
// the sum of each times its weight's gradient.
constexpr float chosen_dscore(const Routing& routing, float dweight, float dot, float divisor) {
  return routing.scale * (routing.normalize ? (dweight - dot / divisor) / divisor : dweight);
}

LOCKSTEP_RULE float entropy_term(float probability) {
  return probability == 0 ? 0 : -probability * logf(probability);
}

// E * f of BalanceLoss, for an expert with `count` of the tokens' assignments.
constexpr float relative_load(int64_t count, int64_t experts, int64_t tokens) {
  return tokens == 0 ? 0 : static_cast<float>(count * experts) / static_cast<float>(tokens);
}

}  // namespace lockstep
