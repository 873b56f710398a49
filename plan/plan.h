#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plan/dry_run.h"

namespace lockstep {

struct Cluster {
  int ranks = 1;
  int ranks_per_node = 1;
  Hardware hardware;
};

// What a config would need on a cluster. Figures "a rank" are those of the rank that needs most.
struct Plan {
  Config config;
  Cluster cluster;
  MeshLayout layout;
  DType precision = DType::fp32;
  std::vector<RankCount> stages;  // one rank of each place in the pipeline
  double bubble_fraction = 0;
  double seconds = 0;  // a step on the assumed hardware

  // The one with the highest peak.
  const RankCount& largest() const;
};

// Both refuse a layout that cannot work. Keys that say auto are taken at their plain defaults.
MeshLayout layout_on(const Config& config, const Cluster& cluster);
Plan make_plan(const Config& config, const Cluster& cluster);

// Nothing, and soon, if a rank's peak would pass `limit`.
std::optional<Plan> plan_within(const Config& config, const Cluster& cluster, int64_t limit);
// The same for ranks that are laid out already, of whose cluster only the hardware counts.
std::optional<Plan> plan_within(const Config& config, const MeshLayout& layout,
                                const Cluster& cluster, int64_t limit);

// run.device's hardware. For auto it is a GPU if this machine has one or is too small for the job,
// and else its CPU. By default a node has 8 GPUs, and all CPU ranks share one.
Cluster cluster_for(const Config& config, int ranks, std::optional<int> ranks_per_node);

}  // namespace lockstep
