#pragma once

#include <array>
#include <cstdint>

#include "plan/plan.h"

namespace lockstep {

// What a search varies.
struct Candidate {
  TrainOptions train;
  ParallelOptions parallel;
};

struct Estimate {
  double seconds = 0;
  double peak = 0;
  double between_nodes = 0;
};

// Scales a few dry runs of one or two rows to any candidate of their tensor degree, by the formulas
// of docs/parallelism.md. It only decides which candidates get a dry run of their own, and none of
// its figures is shown.
class Screening {
 public:
  Screening(Config config, const Cluster& cluster);

  // `shard` is the size of the candidate's shard group.
  Estimate estimate(const Candidate& candidate, int64_t shard) const;

 private:
  struct Shares;
  double peak_of(const Candidate& candidate, const Shares& shares) const;

  Cluster cluster_;
  ModelShape shape_;
  double row_tokens_ = 0;
  double element_bytes_ = 0;
  bool counts_loads_ = false;  // several micro-steps need a further forward pass
  double expert_share_ = 0;    // of the parameters
  double table_share_ = 0;     // likewise, for the embedding
  double sparse_layers_ = 0;
  double head_in_blocks_ = 0;  // its FLOPs

  // For the whole model on one tensor group. Arrays are by Recompute.
  MemoryParts state_;
  double update_seconds_ = 0;
  double micro_batch_seconds_ = 0;  // however few its rows
  double row_seconds_ = 0;
  std::array<double, 3> slowdown_{};
  double micro_batch_bytes_ = 0;
  std::array<double, 3> row_bytes_{};
};

}  // namespace lockstep
