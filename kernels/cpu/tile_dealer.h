#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/cpu/range.h"

namespace lockstep::cpu {

// Part of a product's output, which is summed in passes over the depth, a strip of rows at a time.
struct OutputTile {
  Range rows;
  Range cols;
  // Whether the sums so far lie in the output, where another thread can go on with them.
  bool sums_in_output = false;
  int64_t passes = 1;
  int64_t product = 0;  // which of several that are dealt together
};

struct Strip {
  OutputTile tile;
  Range rows;
  int64_t pass = 0;
};

// Hands strips to threads. Each works through whole tiles, and when none is left takes over rows of
// the tile that is furthest behind: threads drift apart, and small tiles would pack more. A strip
// gets its passes in order, one at a time.
class TileDealer {
 public:
  explicit TileDealer(int threads) : hands_(threads) {}

  // While no thread is asking.
  void reset(int64_t strip_rows) {
    tiles_.clear();
    dealt_ = 0;
    strip_rows_ = strip_rows;
  }
  void add(const OutputTile& tile) { tiles_.push_back(tile); }
  int64_t tiles() const { return std::ssize(tiles_); }

  // The thread must have finished the strip that it got before.
  std::optional<Strip> next(int64_t thread);

 private:
  // What a thread has yet to start: `pass` from `row` on, and all later passes.
  struct Work {
    OutputTile tile;
    int64_t pass = 0;
    int64_t row = 0;
  };
  struct alignas(64) Hand {
    std::mutex mutex;
    std::optional<Work> work;
  };

  std::optional<Strip> advance(std::optional<Work>& work) const;
  Work spare_part(const Work& work) const;
  static int64_t size_of(const Work& work);
  std::optional<Work> take_over();

  std::vector<Hand> hands_;
  std::vector<OutputTile> tiles_;
  std::atomic<int64_t> dealt_ = 0;
  int64_t strip_rows_ = 0;
};

}  // namespace lockstep::cpu
