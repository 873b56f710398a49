#include <cstdint>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"
#include "kernels/routing_rules.h"

// Top-k routing and its backward pass. A warp takes a token: lane j keeps its j-th choice, and
// expert e falls to lane e % kWarp.
namespace lockstep::cuda {
namespace {

constexpr int kRouterWarps = 4;
static_assert(kMostExpertsPerToken <= kWarp && kMostExpertGroups <= kWarp);
static_assert(kMostExperts <= int64_t{kWarp} * 32, "a lane has a bit for each of its experts");

struct RoutedToken {
  const float* logits;
  int experts;
  RouterRow row;
  float total;  // of the scores

  __device__ __forceinline__ float score(int expert) const { return row.score(logits[expert]); }
};

__device__ __forceinline__ RoutedToken routed_token(const Routing& routing, int64_t t) {
  const float* logits = row_of<float>(routing.logits, t);
  const auto experts = static_cast<int>(routing.logits.cols);
  float largest = -INFINITY;
  for (int e = lane_in_warp(); e < experts; e += kWarp) largest = fmaxf(largest, logits[e]);
  largest = max_lanes(largest);
  float sum = 0;
  for (int e = lane_in_warp(); e < experts; e += kWarp) sum += expf(logits[e] - largest);
  const RouterRow row{routing.score, largest, sum_lanes(sum)};
  float total = 0;
  for (int e = lane_in_warp(); e < experts; e += kWarp) total += row.score(logits[e]);
  return {logits, experts, row, sum_lanes(total) + kScoreEpsilon};
}

// Bit i is set if this lane's i-th expert is in a group that lost.
__device__ __forceinline__ uint32_t excluded_experts(const Routing& routing, const float* values,
                                                     int experts) {
  const auto groups = static_cast<int>(routing.groups);
  if (groups == 1) return 0;
  __syncwarp();
  const int size = experts / groups;
  const int lane = lane_in_warp();
  const uint64_t key = lane < groups ? group_key(values, size, lane) : 0;
  int better = 0;
  for (int g = 0; g < groups; ++g) better += __shfl_sync(kAllLanes, key, g) > key ? 1 : 0;
  const uint32_t lost = __ballot_sync(kAllLanes, better >= routing.top_groups ? 1 : 0);
  uint32_t excluded = 0;
  for (int e = lane; e < experts; e += kWarp) excluded |= (lost >> (e / size) & 1) << (e / kWarp);
  return excluded;
}

// This lane's choice, or kNoExpert past the last.
__device__ __forceinline__ int top_k_choice(const Routing& routing, const float* values,
                                            int experts) {
  const int lane = lane_in_warp();
  uint32_t taken = excluded_experts(routing, values, experts);
  int choice = kNoExpert;
  for (int j = 0; j < routing.experts.cols; ++j) {
    uint64_t best = 0;
    for (int e = lane; e < experts; e += kWarp) {
      if ((taken >> (e / kWarp) & 1) == 0) best = max(best, choice_key(values[e], e));
    }
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      best = max(best, __shfl_xor_sync(kAllLanes, best, distance));
    }
    const int expert = chosen_index(best);
    if (lane == expert % kWarp) taken |= 1U << (expert / kWarp);
    if (lane == j) choice = expert;
  }
  return choice;
}

__global__ void __launch_bounds__(kRouterWarps* kWarp)
    route_kernel(const Routing routing, const RouterStatistics statistics) {
  __shared__ float all_values[kRouterWarps][kMostExperts];
  const int64_t t = thread_in_grid() / kWarp;
  if (t >= routing.logits.rows) return;
  const bool is_padding = t >= routing.logits.rows - routing.padding;
  const int lane = lane_in_warp();
  const RoutedToken token = routed_token(routing, t);

  float* values = all_values[warp_in_block()];
  float entropy = 0;
  for (int e = lane; e < token.experts; e += kWarp) {
    const float score = token.score(e);
    values[e] = score + (routing.bias ? routing.bias.as<float>()[e] : 0);
    const float probability = is_padding ? 0 : score / token.total;
    if (statistics.probabilities) row_of<float>(statistics.probabilities, t)[e] = probability;
    if (statistics.entropies) entropy += entropy_term(probability);
  }
  entropy = sum_lanes(entropy);
  if (lane == 0 && statistics.entropies) statistics.entropies.as<float>()[t] = entropy;
  if (lane == 0 && statistics.z_losses) {
    const float log_sum_exp = is_padding ? 0 : token.row.log_sum_exp();
    statistics.z_losses.as<float>()[t] = log_sum_exp * log_sum_exp;
  }

  const int choice = top_k_choice(routing, values, token.experts);
  const float score = choice == kNoExpert ? 0 : token.score(choice);
  const float divisor = routing.normalize ? sum_lanes(score) + kScoreEpsilon : 1;
  if (choice == kNoExpert) return;
  row_of<int32_t>(routing.experts, t)[lane] = is_padding ? kNoExpert : choice;
  row_of<float>(routing.weights, t)[lane] = is_padding ? 0 : score / divisor * routing.scale;
}

template <typename T>
__global__ void __launch_bounds__(kRouterWarps* kWarp)
    route_backward_kernel(const Routing routing, const RoutingGradients d) {
  __shared__ float all_dscores[kRouterWarps][kMostExperts];
  const int64_t t = thread_in_grid() / kWarp;
  if (t >= routing.logits.rows) return;
  const int lane = lane_in_warp();
  T* dlogits = row_of<T>(d.dlogits, t);
  if (t >= routing.logits.rows - routing.padding) {
    for (int e = lane; e < routing.logits.cols; e += kWarp) dlogits[e] = T(0.0F);
    return;
  }
  const RoutedToken token = routed_token(routing, t);
  const bool chose = lane < routing.experts.cols;
  const int choice = chose ? row_of<int32_t>(routing.experts, t)[lane] : 0;
  const float score = chose ? token.score(choice) : 0;
  const float dweight = chose ? row_of<float>(d.dweights, t)[lane] : 0;
  const float dot = sum_lanes(dweight * score);
  const float dscore = chosen_dscore(routing, dweight, dot, sum_lanes(score) + kScoreEpsilon);
  const float mean_dscore = sum_lanes(chose ? dscore * score : 0);

  const float* dprobabilities =
      d.dprobabilities ? row_of<float>(d.dprobabilities, d.dprobabilities.rows == 1 ? 0 : t)
                       : nullptr;
  float* dscores = all_dscores[warp_in_block()];
  float mean_dprobability = 0;
  for (int e = lane; e < token.experts; e += kWarp) {
    dscores[e] = 0;
    if (dprobabilities != nullptr) mean_dprobability += dprobabilities[e] * token.score(e);
  }
  mean_dprobability = sum_lanes(mean_dprobability) / token.total;
  __syncwarp();
  if (chose) dscores[choice] = dscore;
  __syncwarp();
  for (int e = lane; e < token.experts; e += kWarp) {
    dlogits[e] = T(token.row.dlogit(token.logits[e], token.score(e), token.total, dscores[e],
                                    mean_dscore, dprobabilities != nullptr ? dprobabilities[e] : 0,
                                    mean_dprobability, d.dz_loss));
  }
}

}  // namespace

void route(const LaunchContext& context, const Routing& routing,
           const RouterStatistics& statistics) {
  launch_blocks(context, route_kernel, ceil_div(routing.logits.rows, kRouterWarps),
                kRouterWarps * kWarp, routing, statistics);
}

void route_backward(const LaunchContext& context, const Routing& routing,
                    const RoutingGradients& gradients) {
  with_element_type(gradients.dlogits.dtype, [&]<typename T>(T) {
    launch_blocks(context, route_backward_kernel<T>, ceil_div(routing.logits.rows, kRouterWarps),
                  kRouterWarps * kWarp, routing, gradients);
  });
}

}  // namespace lockstep::cuda
