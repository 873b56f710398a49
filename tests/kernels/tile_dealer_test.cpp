#include "kernels/cpu/tile_dealer.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <vector>

namespace lockstep::cpu {
namespace {

constexpr int64_t kStrip = 4;

TEST(TileDealer, AnIdleThreadTakesTheSecondHalfOfATile) {
  TileDealer dealer(2);
  dealer.reset(kStrip);
  dealer.add({{0, 10 * kStrip}, {0, 8}, true, 10});
  dealer.next(0);
  const Strip taken = dealer.next(1).value_or(Strip{});
  EXPECT_EQ(taken.tile.rows.first, 5 * kStrip);
  EXPECT_EQ(taken.tile.rows.end, 10 * kStrip);
  EXPECT_EQ(dealer.next(0).value_or(Strip{}).tile.rows.end, 5 * kStrip);
}

// One thread plays them all, in a seeded order that favours the low ones.
TEST(TileDealer, EveryRowGetsItsPassesInOrderHoweverThreadsDrift) {
  int64_t handovers = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
    const int64_t passes = 1 + below(4);
    const int64_t rows = 1 + below(60);
    const int64_t tiles = 1 + below(4);
    const bool sums_in_output = seed % 2 == 0;
    std::vector<int> active = {0, 1, 2};
    TileDealer dealer(3);
    dealer.reset(kStrip);
    for (int64_t col = 0; col < tiles; ++col)
      dealer.add({{0, rows}, {col, col + 1}, sums_in_output, passes});

    std::vector<int64_t> done(tiles * rows);
    std::vector<int> owners(tiles * rows);
    std::map<int, Range> running;
    while (!active.empty()) {
      const int thread = active[std::min(below(std::ssize(active)), below(std::ssize(active)))];
      for (int64_t at = running[thread].first; at < running[thread].end; ++at) ++done[at];
      const std::optional<Strip> strip = dealer.next(thread);
      if (!strip) {
        std::erase(active, thread);
        continue;
      }
      const int64_t base = strip->tile.cols.first * rows;
      running[thread] = {base + strip->rows.first, base + strip->rows.end};
      for (int64_t at = running[thread].first; at < running[thread].end; ++at) {
        ASSERT_EQ(done[at], strip->pass) << seed;
        const bool changes_hands = std::exchange(owners[at], thread) != thread && strip->pass > 0;
        ASSERT_TRUE(sums_in_output || !changes_hands) << seed;
        handovers += changes_hands ? 1 : 0;
      }
    }
    ASSERT_EQ(done, std::vector(tiles * rows, passes)) << seed;
  }
  EXPECT_GT(handovers, 0);
}

}  // namespace
}  // namespace lockstep::cpu
