#include "kernels/cpu/routing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

#include "core/half.h"
#include "kernels/routing_rules.h"

namespace lockstep::cpu {
namespace {

// A score takes about as long as this many elements of a kernel that only moves memory.
constexpr int64_t kScoreWork = 16;

template <typename T>
std::span<T> row_span(const View& view, int64_t row) {
  return {view.as<T>() + row * view.stride, static_cast<size_t>(view.cols)};
}

struct TokenScores {
  TokenScores(const Routing& routing, int64_t t)
      : logits(row_span<float>(routing.logits, t)),
        row{routing.score, std::ranges::max(logits), 0} {
    const size_t experts = logits.size();
    for (size_t e = 0; e < experts; ++e) row.sum += scores[e] = std::exp(logits[e] - row.largest);
    for (size_t e = 0; e < experts; ++e) {
      scores[e] = row.kind == RouterScore::softmax ? scores[e] / row.sum : row.score(logits[e]);
      total += scores[e];
    }
  }

  float divisor_of(std::span<const int32_t> chosen) const {
    float sum = 0;
    for (const int32_t expert : chosen) sum += scores[expert];
    return sum + kScoreEpsilon;
  }

  std::span<const float> logits;
  RouterRow row;
  std::array<float, kMostExperts> scores;
  float total = kScoreEpsilon;
};

void choose_experts(const Routing& routing, const TokenScores& token, std::span<int32_t> chosen) {
  const auto experts = static_cast<int>(routing.logits.cols);
  std::array<float, kMostExperts> values;
  for (int e = 0; e < experts; ++e) {
    values[e] = token.scores[e] + (routing.bias ? routing.bias.as<float>()[e] : 0);
  }
  const auto groups = static_cast<int>(routing.groups);
  const int size = experts / groups;
  std::array<uint64_t, kMostExpertGroups> group_keys = {choice_key(0, 0)};
  if (groups > 1) {
    for (int g = 0; g < groups; ++g) group_keys[g] = group_key(values.data(), size, g);
    std::sort(group_keys.begin(), group_keys.begin() + groups, std::greater());
  }
  std::array<uint64_t, kMostExperts> keys;
  auto* end = keys.data();
  for (int64_t rank = 0; rank < routing.top_groups; ++rank) {
    const int first = chosen_index(group_keys[rank]) * size;
    for (int e = first; e < first + size; ++e) *end++ = choice_key(values[e], e);
  }
  std::partial_sort(keys.data(), keys.data() + chosen.size(), end, std::greater());
  std::transform(keys.data(), keys.data() + chosen.size(), chosen.begin(), chosen_index);
}

void route_token(const Routing& routing, const RouterStatistics& statistics, int64_t t) {
  const TokenScores token(routing, t);
  const std::span chosen = row_span<int32_t>(routing.experts, t);
  choose_experts(routing, token, chosen);
  const float divisor = routing.normalize ? token.divisor_of(chosen) : 1;
  std::ranges::transform(chosen, row_span<float>(routing.weights, t).begin(),
                         [&](int32_t e) { return token.scores[e] / divisor * routing.scale; });
  float entropy = 0;
  for (int64_t e = 0; e < routing.logits.cols; ++e) {
    const float probability = token.scores[e] / token.total;
    if (statistics.probabilities) row_span<float>(statistics.probabilities, t)[e] = probability;
    if (statistics.entropies) entropy += entropy_term(probability);
  }
  if (statistics.entropies) statistics.entropies.as<float>()[t] = entropy;
  const float log_sum_exp = token.row.log_sum_exp();
  if (statistics.z_losses) statistics.z_losses.as<float>()[t] = log_sum_exp * log_sum_exp;
}

void route_token_backward(const Routing& routing, const RoutingGradients& d, int64_t t) {
  const TokenScores token(routing, t);
  const std::span chosen = row_span<int32_t>(routing.experts, t);
  const std::span dweights = row_span<float>(d.dweights, t);
  const int64_t experts = routing.logits.cols;
  const float divisor = token.divisor_of(chosen);
  float dot = 0;
  for (size_t j = 0; j < chosen.size(); ++j) dot += dweights[j] * token.scores[chosen[j]];
  // Each score's gradient through the weights, and then its logit's.
  std::array<float, kMostExperts> gradients;
  std::fill_n(gradients.begin(), experts, 0.0F);
  float mean_dscore = 0;
  for (size_t j = 0; j < chosen.size(); ++j) {
    gradients[chosen[j]] = chosen_dscore(routing, dweights[j], dot, divisor);
    mean_dscore += gradients[chosen[j]] * token.scores[chosen[j]];
  }
  const auto dprobability = [&](int64_t e) {
    return d.dprobabilities ? row_span<float>(d.dprobabilities, t % d.dprobabilities.rows)[e] : 0;
  };
  float mean_dprobability = 0;
  for (int64_t e = 0; e < experts; ++e) mean_dprobability += dprobability(e) * token.scores[e];
  mean_dprobability /= token.total;
  for (int64_t e = 0; e < experts; ++e) {
    gradients[e] = token.row.dlogit(token.logits[e], token.scores[e], token.total, gradients[e],
                                    mean_dscore, dprobability(e), mean_dprobability, d.dz_loss);
  }
  encode(std::span(gradients).first(experts), d.dlogits.dtype, whole_row(d.dlogits, t).data);
}

using ExpertCounts = std::array<int64_t, kMostExperts>;

ExpertCounts count_experts(const View& chosen) {
  ExpertCounts counts = {};
  for (const int32_t expert : std::span(chosen.as<int32_t>(), chosen.size())) {
    if (expert != kNoExpert) ++counts[expert];
  }
  return counts;
}

void balance_tokens(const Workers& workers, const BalanceLoss& args, Range tokens,
                    const ExpertCounts& counts) {
  const int64_t experts = args.expert_count();
  const int64_t counted = std::reduce(counts.begin(), counts.begin() + experts) / args.experts.cols;
  std::array<float, kMostExperts> loads;
  for (int64_t e = 0; e < experts; ++e) loads[e] = relative_load(counts[e], experts, counted);
  workers.split(tokens.size(), experts, [&](Range some) {
    for (int64_t t = tokens.first + some.first; t < tokens.first + some.end; ++t) {
      if (args.losses) {
        args.losses.as<float>()[t] =
            std::inner_product(loads.begin(), loads.begin() + experts,
                               row_span<float>(args.probabilities, t).begin(), 0.0F);
      }
      if (!args.dprobabilities) continue;
      const std::span gradients = row_span<float>(args.dprobabilities, t);
      for (int64_t e = 0; e < experts; ++e) gradients[e] = args.gradient_scale * loads[e];
    }
  });
}

void clear_rows_from(int64_t first, const View& view) {
  if (!view) return;
  const View rest = view.row_range(first, view.rows - first);
  std::fill_n(rest.as<std::byte>(), rest.bytes(), std::byte{0});
}

}  // namespace

void route(const Workers& workers, const Routing& routing, const RouterStatistics& statistics) {
  const int64_t tokens = routing.logits.rows - routing.padding;
  workers.split(tokens, kScoreWork * routing.logits.cols, [&](Range some) {
    for (int64_t t = some.first; t < some.end; ++t) route_token(routing, statistics, t);
  });
  const View unrouted = routing.experts.row_range(tokens, routing.padding);
  std::fill_n(unrouted.as<int32_t>(), unrouted.size(), kNoExpert);
  for (const View& output :
       {routing.weights, statistics.probabilities, statistics.z_losses, statistics.entropies}) {
    clear_rows_from(tokens, output);
  }
}

void route_backward(const Workers& workers, const Routing& routing,
                    const RoutingGradients& gradients) {
  const int64_t tokens = routing.logits.rows - routing.padding;
  workers.split(tokens, kScoreWork * routing.logits.cols, [&](Range some) {
    for (int64_t t = some.first; t < some.end; ++t) route_token_backward(routing, gradients, t);
  });
  clear_rows_from(tokens, gradients.dlogits);
}

void balance_loss(const Workers& workers, const BalanceLoss& args) {
  if (args.counts) {
    ExpertCounts counts = {};
    for (int64_t i = 0; i < args.counts.size(); ++i) {
      counts[i % args.counts.cols] += args.counts.as<int64_t>()[i];
    }
    return balance_tokens(workers, args, {0, args.experts.rows}, counts);
  }
  const std::span offsets = row_span<int32_t>(args.sequences, 0);
  for (size_t s = 0; s + 1 < offsets.size(); ++s) {
    const Range tokens{offsets[s], offsets[s + 1]};
    balance_tokens(workers, args, tokens,
                   count_experts(args.experts.row_range(tokens.first, tokens.size())));
  }
  clear_rows_from(offsets.back(), args.losses);
  clear_rows_from(offsets.back(), args.dprobabilities);
}

void sort_by_expert(const ExpertSort& args) {
  ExpertCounts next = count_experts(args.experts);
  auto* offsets = args.offsets.as<int32_t>();
  offsets[0] = 0;
  for (int64_t e = 0; e < args.offsets.size() - 1; ++e) {
    if (args.loads) args.loads.as<int64_t>()[e] += next[e];
    offsets[e + 1] = offsets[e] + static_cast<int32_t>(next[e]);
    next[e] = offsets[e];
  }
  std::ranges::transform(
      std::span(args.experts.as<int32_t>(), args.experts.size()), args.slots.as<int32_t>(),
      [&](int32_t e) { return e == kNoExpert ? kNoExpert : static_cast<int32_t>(next[e]++); });
}

}  // namespace lockstep::cpu
