#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "autograd/ops.h"

// Attention under context parallelism: ring attention over striped documents (Brandon et al.,
// 2023). The striped documents are laid end to end, and token g of them goes to rank g mod ranks.
// In step d of the ring, a rank has the keys of the rank d before it, and pairs each query g with
// key g - d. It sees that key and its document's earlier ones, which is plain causal attention. So
// every step has the same work on all ranks, and any attention kernel serves.
namespace lockstep {

// How one layer weighs its keys, as in Attention.
struct Scores {
  float scale = 1;
  int64_t window = 0;
  float softcap = 0;
};

// Leaves no weight to a score when added to its log-sum-exp, and is finite in any base.
constexpr float kHiddenScore = 1e30F;

struct RingStep {
  Documents documents;  // of the keys that have a query; absent if none has
  // Optional fp32 [pairs, 1]: kHiddenScore where the query lies in a later document than its key,
  // and so sees nothing in this step; else 0.
  View hidden;
};

// One rank's view of a micro-batch. Its tokens are its stripe, then documents that it has whole.
struct Ring {
  // Orders the compute stream behind an exchange. It holds the tensors, and is called once.
  using Wait = std::function<void()>;

  int rank = 0;
  int ranks = 1;
  int64_t striped = 0;          // the tokens of all ranks' stripes
  std::vector<RingStep> steps;  // one for each rank, or none if nothing is striped
  Documents whole;              // absent if the rank has only its stripe
  // Sends to the rank `distance` ahead, and receives from the one as far behind, beside the compute
  // stream. Either tensor may have no rows.
  std::function<Wait(const Tensor& outgoing, const Tensor& incoming, int distance)> exchange;

  int rank_at(int distance) const { return (rank + ranks + distance) % ranks; }
  int64_t stripe_rows(int of) const { return (striped + ranks - 1 - of) / ranks; }
  // The first `distance` striped tokens have no key that far back.
  static int64_t first_query(int of, int distance) { return of < distance ? 1 : 0; }
  int64_t pairs(int of, int distance) const {
    return std::max<int64_t>(stripe_rows(of) - first_query(of, distance), 0);
  }
};

// A window shorter than the ring ends it early.
constexpr int64_t ring_steps(int64_t window, int64_t ranks) {
  return window > 0 ? std::min(window, ranks) : ranks;
}

// How many of one step's keys lie in the window.
constexpr int64_t striped_window(int64_t window, int64_t distance, int64_t ranks) {
  return window > 0 ? (window - distance + ranks - 1) / ranks : 0;
}

// attention(), collective over the ring, which must outlive the backward pass. A rank holds two
// blocks of keys at most, and the backward pass fetches them again. `idle_widths` are those of
// activations that the model makes anyway, but not during attention: its buffers use their memory.
Var ring_attention(Tape& tape, const Var& qkv, const Heads& heads, const Scores& scores,
                   const Ring& ring, std::span<const int64_t> idle_widths);

}  // namespace lockstep
