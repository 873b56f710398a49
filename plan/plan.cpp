#include "plan/plan.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "kernels/cuda/cuda_backend.h"
#include "train/setup/host_memory.h"
#include "train/setup/layout.h"
#include "train/setup/precision.h"

namespace lockstep {
namespace {

constexpr int kGpusPerNode = 8;

Cluster cluster_of(Hardware hardware, const Config& config, int ranks,
                   std::optional<int> ranks_per_node) {
  if (const std::optional<double> stated = config.run.peak_tflops) {
    hardware.name = fmt::format("{} of {} TFLOP/s", hardware.is_gpu ? "GPU" : "CPU", *stated);
    hardware.half_flops = hardware.fp32_flops = *stated * 1e12;
  }
  const int usual = hardware.is_gpu ? kGpusPerNode : ranks;
  return {ranks, std::min(ranks, ranks_per_node.value_or(usual)), std::move(hardware)};
}

// In a chain of ordered sums the second node sends most: it passes the sums on, and its own shard
// goes back to the first.
void count_busiest_sender(const Plan& plan, int first, RankCount& count) {
  const std::vector<int> shard = plan.layout.ranks_along(Axis::shard, first);
  const auto second = std::ranges::find_if(
      shard, [&](int rank) { return plan.layout.node_of(rank) != plan.layout.node_of(first); });
  if (second == shard.end()) return;
  const auto axis = static_cast<size_t>(Axis::shard);
  const Traffic theirs =
      dry_run(plan.config, plan.layout, *second, plan.cluster.hardware).sent[axis];
  count.sent[axis] = {std::max(count.sent[axis].bytes, theirs.bytes),
                      std::max(count.sent[axis].between_nodes, theirs.between_nodes)};
}

Plan count_stages(const Config& config, const MeshLayout& layout, const Cluster& cluster,
                  int64_t limit) {
  Plan plan{config, cluster, layout,
            precision_of(config, cluster.hardware.automatic_precision, cluster.hardware.is_gpu)};
  // Rank 0 has the most micro-batches, and no smaller slice of a tensor than another.
  for (const int rank : plan.layout.ranks_along(Axis::pipeline, 0)) {
    plan.stages.push_back(dry_run(config, plan.layout, rank, cluster.hardware, limit));
    if (config.train.reproducible && config.parallel.chains_ordered_sums) {
      count_busiest_sender(plan, rank, plan.stages.back());
    }
  }
  plan.bubble_fraction =
      bubble_fraction(pipeline_shape(config.parallel), accumulation_steps(config, plan.layout));
  for (const RankCount& stage : plan.stages) {
    plan.seconds = std::max(plan.seconds, step_seconds(stage.work, plan.bubble_fraction));
  }
  return plan;
}

}  // namespace

const RankCount& Plan::largest() const {
  return *std::ranges::max_element(stages, {}, [](const RankCount& c) { return c.memory.peak; });
}

MeshLayout layout_on(const Config& config, const Cluster& cluster) {
  return lay_out(config, nodes_in_order(cluster.ranks, cluster.ranks_per_node));
}

Plan make_plan(const Config& config, const Cluster& cluster) {
  return count_stages(config, layout_on(config, cluster), cluster, kNoMemoryLimit);
}

std::optional<Plan> plan_within(const Config& config, const Cluster& cluster, int64_t limit) {
  return plan_within(config, layout_on(config, cluster), cluster, limit);
}

std::optional<Plan> plan_within(const Config& config, const MeshLayout& layout,
                                const Cluster& cluster, int64_t limit) {
  try {
    return count_stages(config, layout, cluster, limit);
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

Cluster cluster_for(const Config& config, int ranks, std::optional<int> ranks_per_node) {
  Cluster gpus = cluster_of(assumed_gpu(), config, ranks, ranks_per_node);
  const bool automatic = config.run.device == DeviceKind::automatic;
  if (config.run.device == DeviceKind::cuda || (automatic && find_gpu(0).problem.empty())) {
    return gpus;
  }
  Cluster cpus = cluster_of(assumed_cpu(), config, ranks, ranks_per_node);
  return !automatic || plan_within(config, cpus, host_memory().bytes / ranks) ? cpus : gpus;
}

}  // namespace lockstep
