#pragma once

#include <deque>
#include <map>
#include <vector>

#include "parallel/zero/sharded_state.h"

namespace lockstep {

// Attaches the model's weights, use by use. Sharded ones (ZeRO-3, FSDP) are all-gathered one use
// ahead, and resharded right after.
class WeightGatherer {
 public:
  explicit WeightGatherer(ShardedState& state) : state_(state) {}

  // The coming uses, in order; the same on every rank.
  void expect(std::deque<FlatIndices> uses);
  // `flats` must be the next use.
  void unshard(const FlatIndices& flats);
  void reshard();

 private:
  struct Gathered {
    Tensor rows;
    TransferPtr arrival;
  };

  void start_gathering(const FlatIndices& flats);

  ShardedState& state_;
  std::deque<FlatIndices> uses_;
  std::map<size_t, Gathered> gathered_;
};

}  // namespace lockstep
