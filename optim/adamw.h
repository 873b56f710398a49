#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "optim/options.h"
#include "parallel/zero/shard_updater.h"

namespace lockstep {

// AdamW on this rank's flat shards. The moments lie beside the masters, and in their layout.
class AdamW {
 public:
  struct Moments {
    Tensor first;
    Tensor second;
  };

  // What a parameter's steps are multiplied by. Its decay stays as it is.
  using RateFactor = std::function<double(const Parameter&)>;

  AdamW(const OptimOptions& options, const ShardedState& state, const RateFactor& rate_factor = {});

  // `update` counts from 1. The gradient sums are first multiplied by `gradient_scale`.
  void step(ShardUpdater& updater, int64_t update, double lr, double gradient_scale);

  // By group; none for one that is not trained here.
  const std::vector<Moments>& moments() const { return moments_; }
  int64_t bytes(Place place) const;

 private:
  // Neighbouring parameters that are updated alike, in a group's flat buffer.
  struct Run {
    int64_t first;
    int64_t end;
    bool decays;
    double rate_factor;
  };

  OptimOptions options_;
  std::vector<Moments> moments_;
  std::vector<std::vector<Run>> runs_;
};

// What to multiply a gradient of this norm by, so that it is no longer than `limit` (0 for none).
double clipping_factor(double norm, double limit);

}  // namespace lockstep
