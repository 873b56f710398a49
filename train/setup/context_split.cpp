#include "train/setup/context_split.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "core/integers.h"
#include "model/flops.h"

namespace lockstep {
namespace {

constexpr int64_t kTokensForOneSpare = 32;
// Of a rank over the mean.
constexpr double kMostWork = 1.06;

struct ContextLoad {
  int64_t tokens = 0;
  double work = 0;

  ContextLoad operator+(ContextLoad other) const {
    return {tokens + other.tokens, work + other.work};
  }
};

// Stripes the first `forced` documents, and gives each other to the least loaded rank on which it
// fits, or else stripes it. Fails if the stripes then overfill a rank.
std::optional<std::vector<int>> deal_documents(std::span<const ContextLoad> documents,
                                               size_t forced, int ranks, ContextLoad most) {
  std::vector<int> owners(documents.size(), kStriped);
  std::vector<ContextLoad> loads(ranks);
  ContextLoad striped;
  const auto fits = [&](ContextLoad load) {
    return load.tokens + ceil_div(striped.tokens, ranks) <= most.tokens &&
           load.work + striped.work / ranks <= most.work;
  };
  for (size_t index = 0; index < documents.size(); ++index) {
    double least = INFINITY;
    for (int rank = 0; rank < ranks && index >= forced; ++rank) {
      const ContextLoad load = loads[rank] + documents[index];
      const double share = static_cast<double>(load.tokens) / static_cast<double>(most.tokens) +
                           load.work / most.work;
      if (share >= least || !fits(load)) continue;
      least = share;
      owners[index] = rank;
    }
    ContextLoad& taker = owners[index] == kStriped ? striped : loads[owners[index]];
    taker = taker + documents[index];
  }
  if (!std::ranges::all_of(loads, fits)) return std::nullopt;
  return owners;
}

}  // namespace

AttentionWork attention_work_of(const ModelShape& shape) {
  int64_t sliding = 0;
  for (int64_t layer = 0; layer < shape.num_hidden_layers; ++layer) {
    if (shape.window_of(layer) > 0) ++sliding;
  }
  return [shape, sliding](int32_t length) {
    const AttentionPairs pairs = attention_pairs(shape, std::array{length});
    return static_cast<double>(pairs.in_window * sliding +
                               pairs.all * (shape.num_hidden_layers - sliding));
  };
}

int64_t context_room(int64_t tokens, int64_t ranks) {
  const int64_t share = ceil_div(tokens, ranks);
  return std::min(tokens, share + share / kTokensForOneSpare);
}

std::vector<int> assign_documents(std::span<const int32_t> lengths, int ranks,
                                  const AttentionWork& work) {
  std::vector<size_t> longest_first(lengths.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](size_t at) { return lengths[at]; });
  std::vector<ContextLoad> documents;
  documents.reserve(lengths.size());
  for (const size_t at : longest_first) documents.push_back({lengths[at], work(lengths[at])});
  const ContextLoad all = std::accumulate(documents.begin(), documents.end(), ContextLoad{});
  const ContextLoad most{context_room(all.tokens, ranks),
                         std::max(all.work * kMostWork / ranks, 1.0)};

  std::vector<int> owners(lengths.size(), kStriped);
  for (size_t forced = 0; forced < lengths.size(); forced += 1 + forced / 4) {
    const std::optional<std::vector<int>> dealt = deal_documents(documents, forced, ranks, most);
    if (!dealt) continue;
    for (size_t index = 0; index < owners.size(); ++index) {
      owners[longest_first[index]] = (*dealt)[index];
    }
    break;
  }
  return owners;
}

}  // namespace lockstep
