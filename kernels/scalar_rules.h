#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "core/random.h"
#include "kernels/loss_arguments.h"

#ifdef __CUDACC__
#define LOCKSTEP_RULE __host__ __device__ inline
#else
#define LOCKSTEP_RULE inline
#endif

// Arithmetic on a few numbers at a time, which every back end runs as it stands.
namespace lockstep {

constexpr uint32_t kHashStep = 0x9E3779B1;

// Salts of neighbouring indices are kHashStep apart.
constexpr uint32_t hash_salt(uint64_t key, int64_t index) {
  return mix32(mix32(static_cast<uint32_t>(key >> 32)) + static_cast<uint32_t>(key)) +
         static_cast<uint32_t>(index) * kHashStep;
}

// One to one in `bits`, so that a single wrong value always changes the sum of the terms.
constexpr uint32_t hash_term(uint32_t salt, uint32_t bits) { return mix32(bits ^ salt); }

// A softcap of 0 is none.
LOCKSTEP_RULE float soft_capped(float x, float softcap) {
  return softcap == 0 ? x : softcap * tanhf(x / softcap);
}

// Its derivative, from its value.
LOCKSTEP_RULE float soft_cap_slope(float capped, float softcap) {
  return softcap == 0 ? 1 : 1 - capped / softcap * (capped / softcap);
}

// Two softmaxes as one: its log-sum-exp, and the share of each.
struct MergedSoftmax {
  float log_sum_exp;
  float first;
  float second;
};

LOCKSTEP_RULE MergedSoftmax merge_softmaxes(float first, float second) {
  const float largest = fmaxf(first, second);
  const float one = expf(first - largest);
  const float other = expf(second - largest);
  return {largest + logf(one + other), one / (one + other), other / (one + other)};
}

LOCKSTEP_RULE float cross_entropy_of(const float* statistics) {
  return logf(statistics[Statistic::kSum]) +
         (statistics[Statistic::kLargest] - statistics[Statistic::kTarget]);
}

// The mean of z1 - z2 under the first distribution of KL(1 || 2).
LOCKSTEP_RULE float mean_excess(const float* statistics, bool reverse) {
  return statistics[Statistic::kExcess] /
         statistics[reverse ? Statistic::kSoftSum : Statistic::kTeacherSum];
}

LOCKSTEP_RULE float divergence_of(const float* statistics, bool reverse) {
  const float log_ratio =
      logf(statistics[Statistic::kSoftSum] / statistics[Statistic::kTeacherSum]);
  return mean_excess(statistics, reverse) + (reverse ? -log_ratio : log_ratio);
}

// One row of Kernels::merge_statistics. The parts' statistics lie `step` floats apart.
LOCKSTEP_RULE void merge_row(const float* first_part, int64_t parts, int64_t step, int64_t cols,
                             Divergence divergence, float* merged) {
  const bool has_teacher = cols == kDivergenceStatistics;
  float total[kDivergenceStatistics] = {};
  float& largest = total[Statistic::kLargest];
  float& teacher_largest = total[Statistic::kTeacherLargest];
  largest = teacher_largest = -FLT_MAX;
  for (int64_t index = 0; index < parts; ++index) {
    const float* part = first_part + index * step;
    largest = fmaxf(largest, part[Statistic::kLargest]);
    if (has_teacher) teacher_largest = fmaxf(teacher_largest, part[Statistic::kTeacherLargest]);
  }
  for (int64_t index = 0; index < parts; ++index) {
    const float* part = first_part + index * step;
    total[Statistic::kSum] += part[Statistic::kSum] * expf(part[Statistic::kLargest] - largest);
    total[Statistic::kTarget] += part[Statistic::kTarget];
    if (!has_teacher) continue;
    // Each z of this part moves by its model's shift.
    const float shift = (part[Statistic::kLargest] - largest) / divergence.temperature;
    const float teacher_shift =
        (part[Statistic::kTeacherLargest] - teacher_largest) / divergence.temperature;
    const float sum = part[Statistic::kSoftSum] * expf(shift);
    const float teacher_sum = part[Statistic::kTeacherSum] * expf(teacher_shift);
    total[Statistic::kSoftSum] += sum;
    total[Statistic::kTeacherSum] += teacher_sum;
    const float mass = divergence.reverse ? sum : teacher_sum;
    const float own = divergence.reverse ? shift : teacher_shift;
    const float other = divergence.reverse ? teacher_shift : shift;
    if (mass == 0) continue;
    total[Statistic::kExcess] += part[Statistic::kExcess] * expf(own) + mass * (own - other);
  }
  for (int col = 0; col < kDivergenceStatistics; ++col) {
    if (col < cols) merged[col] = total[col];
  }
}

// Through exp(-|margin|), which cannot overflow.
LOCKSTEP_RULE void write_pair(const PairResults& results, int64_t pair, float chosen_reward,
                              float margin) {
  results.losses.as<float>()[pair] = log1pf(expf(-fabsf(margin))) + (margin < 0 ? -margin : 0);
  results.margins.as<float>()[pair] = margin;
  results.wins.as<float>()[pair] = margin > 0 ? 1 : 0;
  if (results.chosen_rewards) results.chosen_rewards.as<float>()[pair] = chosen_reward;
}

// The derivative of a pair's loss by a chosen token's loss; a rejected token's is the opposite.
LOCKSTEP_RULE float chosen_token_scale(float beta, float margin) {
  const float small = expf(-fabsf(margin));
  return beta * (margin > 0 ? small : 1) / (1 + small);
}

}  // namespace lockstep
