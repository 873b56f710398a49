#pragma once

#include <cstdint>

#include "core/view.h"

// The arguments of the mixture-of-experts kernels in kernels/kernels.h.
namespace lockstep {

// The expert, and the slot, of a token that is padding.
constexpr int32_t kNoExpert = -1;
// The most experts and groups of them that a router may have, and experts that a token may go to.
constexpr int64_t kMostExperts = 1024;
constexpr int64_t kMostExpertGroups = 32;
constexpr int64_t kMostExpertsPerToken = 32;

enum class RouterScore : uint8_t { softmax, sigmoid };

// Top-k routing. A token goes to the experts with the highest score + bias, the best first, and a
// tie to the lower number. With groups, only the `top_groups` whose two best such values have the
// highest sum take part. Whatever the logits hold, a token's experts are distinct and in range.
struct Routing {
  View logits;  // fp32 [T, E]
  View bias;    // optional fp32 [1, E]; it changes the choice and not the weights
  RouterScore score = RouterScore::softmax;
  int64_t groups = 1;  // divides E
  int64_t top_groups = 1;
  bool normalize = false;  // divides the chosen scores by their sum + 1e-20
  float scale = 1;         // then multiplies them
  int64_t padding = 0;     // the last rows, which get kNoExpert and 0 in every other output
  View experts;            // int32 [T, k]
  View weights;            // fp32 [T, k]
};

// What the balancing losses and the metrics need. Each is optional.
struct RouterStatistics {
  View probabilities;  // fp32 [T, E]: the scores divided by their sum
  View z_losses;       // fp32 [T, 1]: the square of the logits' log-sum-exp
  View entropies;      // fp32 [T, 1]: of the probabilities, in nats
};

struct RoutingGradients {
  View dweights;        // fp32 [T, k]
  View dprobabilities;  // optional fp32 [T, E], or [1, E] for every token
  float dz_loss = 0;    // the gradient of each token's z-loss
  View dlogits;         // [T, E] of any floating type; may be the same memory as fp32 logits
};

// The auxiliary load-balancing loss of each token: E * sum over e of f[e] * probabilities[t, e],
// where f[e] is expert e's assignments per token. Its mean is k at perfect balance. f is counted in
// the token's own sequence, or taken from `counts`.
struct BalanceLoss {
  View probabilities;  // fp32 [T, E]; needed only for `losses`
  View experts;        // int32 [T, k]
  // int32 [1, sequences + 1], from 0 on. Tokens past the last get 0 in both outputs.
  View sequences;
  // In place of `sequences`: int64 [n, E], a whole batch's assignments, whose rows are summed.
  View counts;
  float gradient_scale = 0;
  View losses;          // optional fp32 [T, 1]
  View dprobabilities;  // optional fp32 [T, E]: gradient_scale times each loss's gradient

  constexpr int64_t expert_count() const { return (losses ? probabilities : dprobabilities).cols; }
};

// A stable counting sort of the T * k assignments by expert.
struct ExpertSort {
  View experts;  // int32 [T, k]
  View offsets;  // int32 [1, E + 1]: where each expert's rows begin, and the last one's end
  View slots;    // int32 [T, k]: the row of each assignment
  View loads;    // optional int64 [1, E], to which each expert's count of rows is added
};

// Tokens and their copies in the experts' order. Assignments with no slot are passed over.
struct Permutation {
  View slots;    // int32 [T, k], distinct; if absent, k is 1 and token t has row t
  View weights;  // optional fp32 [T, k]; 1 if absent
  View tokens;   // [T, cols]
  View rows;     // [up to T * k, cols]

  constexpr int64_t top_k() const { return slots ? slots.cols : 1; }
  constexpr int64_t slot(int64_t assignment) const {
    return slots ? slots.as<int32_t>()[assignment] : assignment;
  }
  constexpr float weight(int64_t assignment) const {
    return weights ? weights.as<float>()[assignment] : 1;
  }
};

}  // namespace lockstep
