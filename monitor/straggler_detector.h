#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace lockstep {

// What one rank did in some steps.
struct RankLoad {
  double busy_seconds = 0;  // all but its waits for other ranks
  int64_t tokens = 0;
  int64_t part = 0;  // ranks with the same number run the same layers
};

struct Straggler {
  int64_t rank = 0;
  double slowdown = 1;  // against the median of its peers
  double lost_seconds = 0;
};

// Finds a rank that keeps the others waiting for a while, and not because it has more to do.
class StragglerDetector {
 public:
  // The loads by rank since the last call. A rank is reported once, until it has recovered.
  std::optional<Straggler> check(const std::vector<RankLoad>& loads);

 private:
  struct Streak {
    int64_t slow = 0;
    int64_t well = 0;
    double lost_seconds = 0;
    bool reported = false;
  };

  std::vector<Streak> streaks_;
};

}  // namespace lockstep
