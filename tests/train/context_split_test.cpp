#include "train/setup/context_split.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/random.h"

namespace lockstep {
namespace {

constexpr int32_t kRowTokens = 16384;

// Evenly spread logarithms. The row's end cuts the last.
std::vector<int32_t> drawn_lengths(uint64_t seed, double shortest, double longest) {
  std::vector<int32_t> lengths;
  for (int32_t left = kRowTokens; left > 0; left -= lengths.back()) {
    const auto share = static_cast<double>(random_bits(seed, lengths.size()) % 1000) / 1000;
    const auto length = static_cast<int32_t>(shortest * std::pow(longest / shortest, share));
    lengths.push_back(std::min(left, length));
  }
  return lengths;
}

struct Shares {
  double most_work = 0;  // over the mean
  int64_t most_tokens = 0;
  int64_t striped = 0;
};

// Counts each query's keys, where the split only estimates.
Shares shares_of_split(const std::vector<int32_t>& lengths, int ranks, int64_t window) {
  ModelShape shape;
  shape.family = "mistral";
  shape.num_hidden_layers = 1;
  if (window < kRowTokens) shape.sliding_window = window;
  const std::vector<int> owners = assign_documents(lengths, ranks, attention_work_of(shape));
  std::vector<double> pairs(ranks);
  std::vector<int64_t> tokens(ranks);
  int64_t striped = 0;
  for (size_t document = 0; document < lengths.size(); ++document) {
    for (int64_t keys = 1; keys <= lengths[document]; ++keys) {
      const int64_t rank = owners[document] == kStriped ? striped++ % ranks : owners[document];
      pairs[rank] += static_cast<double>(std::min(keys, window));
      ++tokens[rank];
    }
  }
  return {std::ranges::max(pairs) * ranks / std::reduce(pairs.begin(), pairs.end()),
          std::ranges::max(tokens), striped};
}

TEST(ContextSplit, BalancesAnyMixAndStripesFewShortDocuments) {
  const struct {
    double shortest;
    double longest;
    int64_t window;
    bool is_short;
  } mixes[] = {{16, 16384, kRowTokens, false},  {16, 16384, 512, false},
               {1000, 6000, kRowTokens, false}, {16384, 16384, kRowTokens, false},
               {32, 512, kRowTokens, true},     {150, 150, kRowTokens, true}};
  for (const auto& [shortest, longest, window, is_short] : mixes) {
    for (const int ranks : {2, 3, 4, 8}) {
      Shares worst;
      for (uint64_t seed = 0; seed < 20; ++seed) {
        const Shares one = shares_of_split(drawn_lengths(seed, shortest, longest), ranks, window);
        worst = {std::max(worst.most_work, one.most_work),
                 std::max(worst.most_tokens, one.most_tokens),
                 std::max(worst.striped, one.striped)};
      }
      SCOPED_TRACE(fmt::format("{} to {} tokens on {} ranks", shortest, longest, ranks));
      EXPECT_LT(worst.most_work, 1.1);
      EXPECT_LE(worst.most_tokens, context_room(kRowTokens, ranks));
      EXPECT_LE(worst.striped, is_short ? kRowTokens / 10 : kRowTokens);
    }
  }
}

}  // namespace
}  // namespace lockstep
