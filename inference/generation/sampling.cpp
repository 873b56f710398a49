#include "inference/generation/sampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/integers.h"

namespace lockstep {
namespace {

struct Candidate {
  int32_t id;
  double weight;  // its probability, times a constant
};

bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

void keep_top_k(std::vector<Candidate>& candidates, int64_t k) {
  if (k == 0 || k >= std::ssize(candidates)) return;
  std::ranges::partial_sort(candidates, candidates.begin() + k, is_likelier);
  candidates.resize(k);
}

void keep_top_p(std::vector<Candidate>& candidates, double p) {
  if (p >= 1) return;
  const double total = total_weight(candidates);
  // Tokens below this weigh less than 1 - p all together, so they need no sorting.
  const double negligible = total * (1 - p) / static_cast<double>(candidates.size() + 1);
  std::erase_if(candidates, [&](const Candidate& c) { return c.weight < negligible; });
  std::ranges::sort(candidates, is_likelier);
  size_t kept = 1;
  for (double sum = candidates[0].weight; sum < p * total && kept < candidates.size(); ++kept) {
    sum += candidates[kept].weight;
  }
  candidates.resize(kept);
}

}  // namespace

int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, uint64_t bits) {
  const auto best = std::ranges::max_element(logits);
  require(best != logits.end() && std::isfinite(*best) &&
              std::ranges::none_of(logits, [](float logit) { return std::isnan(logit); }),
          "the model's logits are not finite: its weights are damaged, or overflow this precision "
          "(try --set train.precision=fp32)");
  if (options.temperature == 0) return narrow<int32_t>(best - logits.begin());

  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    const double weight = std::exp((static_cast<double>(logits[id]) - *best) / options.temperature);
    if (weight > 0) candidates.push_back({id, weight});
  }
  keep_top_k(candidates, options.top_k);
  keep_top_p(candidates, options.top_p);

  double left = static_cast<double>(bits >> 11) * 0x1p-53 * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return candidates.back().id;
}

}  // namespace lockstep
