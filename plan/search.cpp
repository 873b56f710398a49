#include "plan/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/integers.h"
#include "plan/choices.h"
#include "train/setup/layout.h"

namespace lockstep {
namespace {

// The estimate cannot tell smaller gains apart, so the plainer setting, which comes first, stays.
constexpr double kWorthwhile = 0.99;
constexpr int64_t kLongestPipeline = 16;

// Those that divide a rank's rows, and powers of two.
std::vector<int64_t> micro_batches_to_try(const Config& config, int64_t data_ranks) {
  const int64_t rows = ceil_div(config.train.global_batch, data_ranks);
  std::vector<int64_t> sizes = {1};
  for (int64_t size = 2; size <= rows && size * config.data.seq_len <= kMostPlannedTokens; ++size) {
    if (rows % size == 0 || std::has_single_bit(static_cast<uint64_t>(size))) sizes.push_back(size);
  }
  return sizes;
}

// A branch and bound. Higher stages, offload and recompute only save memory, so settings that are
// too slow without one of them are not tried with it. Sketches tell what is too slow, and only what
// would be the fastest so far gets a whole plan.
class Search {
 public:
  Search(const Cluster& cluster, int64_t limit) : cluster_(cluster), limit_(limit) {}

  void try_layout(Config config, int64_t data_ranks) {
    double previous = INFINITY;
    for (const int64_t size : micro_batches_to_try(config, data_ranks)) {
      config.train.micro_batch = size;
      config.train.recompute = Recompute::none;
      config.train.recompute_layers.reset();
      // Stage 0 sends as much as stage 1, and has more to update.
      config.parallel.zero_stage = 1;
      config.parallel.offload = Offload::none;
      const double at_best = seconds_at_best(config);
      if (is_faster(at_best)) {
        if (!try_stages_and_offload(config)) return;
      } else if (at_best > kWorthwhile * previous &&
                 config.train.global_batch % (data_ranks * size) == 0) {
        // Larger micro-batches have stopped helping, and not because this size splits unevenly.
        return;
      }
      previous = at_best;
    }
  }

  const std::optional<Plan>& best() const { return best_; }

 private:
  enum class Verdict : uint8_t { too_large, too_slow, best };

  bool is_faster(double seconds) const { return !best_ || seconds < kWorthwhile * best_->seconds; }

  double seconds_at_best(const Config& config) const {
    return sketch_seconds(config, cluster_, kNoMemoryLimit).value_or(INFINITY);
  }

  // Both return false if all that they tried was too large.
  bool try_stages_and_offload(Config config) {
    bool any = false;
    for (const Offload offload : {Offload::none, Offload::optimizer, Offload::all}) {
      // A CPU has nowhere else to put anything.
      if (offload != Offload::none && !cluster_.hardware.is_gpu) break;
      config.parallel.offload = offload;
      for (int64_t stage = 1; stage <= 3; ++stage) {
        config.parallel.zero_stage = stage;
        if (consider(config) != Verdict::too_large) {
          if (stage == 1) return true;
          any = true;
          break;
        }
        any |= try_recompute(config, Recompute::selective);
        any |= try_recompute(config, Recompute::full);
      }
    }
    return any;
  }

  // On as few layers as will do.
  bool try_recompute(Config config, Recompute mode) {
    const Config without = config;
    config.train.recompute = mode;
    const Verdict on_all_layers = consider(config);
    if (on_all_layers == Verdict::too_large) return false;
    if (on_all_layers == Verdict::too_slow && !is_faster(seconds_at_best(without))) return true;
    for (int64_t too_few = 0, enough = config.model.shape.num_hidden_layers;
         enough - too_few > 1;) {
      const int64_t layers = (too_few + enough) / 2;
      config.train.recompute_layers = layers;
      (consider(config) == Verdict::too_large ? too_few : enough) = layers;
    }
    return true;
  }

  Verdict consider(const Config& config) {
    const std::optional<double> at_best = sketch_seconds(config, cluster_, limit_);
    if (!at_best) return Verdict::too_large;
    if (!is_faster(*at_best)) return Verdict::too_slow;
    std::optional<Plan> plan = plan_within(config, cluster_, limit_);
    if (!plan) return Verdict::too_large;
    if (!is_faster(plan->seconds)) return Verdict::too_slow;
    best_ = std::move(plan);
    return Verdict::best;
  }

  const Cluster& cluster_;
  int64_t limit_;
  std::optional<Plan> best_;
};

std::optional<MeshLayout> working_layout(const Config& config, const Cluster& cluster) {
  try {
    return layout_on(config, cluster);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// Those that give every rank as many experts, and the config's own. Higher ones are quicker to plan
// and likelier to fit, and so spare the others most of their plans.
void try_expert_degrees(Search& search, Config config, const Cluster& cluster) {
  const int64_t data_ranks = layout_on(config, cluster).data();
  const int64_t own = config.parallel.expert;
  const int64_t experts = std::max<int64_t>(config.model.shape.num_experts, 1);
  for (int64_t degree = std::min(experts, data_ranks); degree >= 1; --degree) {
    if (experts % degree != 0 && degree != own) continue;
    config.parallel.expert = degree;
    if (working_layout(config, cluster)) search.try_layout(config, data_ranks);
  }
}

void try_every_layout(Search& search, Config config, const Cluster& cluster) {
  config.parallel.expert = 1;
  for (int64_t pipeline = 1; pipeline <= kLongestPipeline; ++pipeline) {
    for (int64_t tensor = 1; tensor <= cluster.ranks_per_node; ++tensor) {
      if (cluster.ranks % (tensor * pipeline) != 0) continue;
      for (const int64_t group : {kShardOverAll, kShardOverNode}) {
        config.parallel.tensor = tensor;
        config.parallel.pipeline = pipeline;
        config.parallel.shard_group = group;
        const std::optional<MeshLayout> layout = working_layout(config, cluster);
        if (layout && (group == kShardOverAll || layout->replica > 1)) {
          try_expert_degrees(search, config, cluster);
        }
      }
    }
  }
}

[[noreturn]] void refuse_too_little(Config config, const Cluster& cluster, int64_t memory,
                                    bool any_layout) {
  config.parallel.offload = cluster.hardware.is_gpu ? Offload::all : Offload::none;
  config.train.recompute = Recompute::full;
  config.train.recompute_layers.reset();
  config.train.micro_batch = 1;
  int64_t least = kNoMemoryLimit;
  // On few ranks, the buffers of a higher stage can outweigh what it saves.
  for (const int64_t stage : {1, 2, 3}) {
    config.parallel.zero_stage = stage;
    least = std::min(least, make_plan(config, cluster).largest().memory.peak);
  }
  const int64_t reserve = cluster.hardware.reserve;
  refuse(
      "nothing fits in {} a rank: with full recompute{} and micro-batches of one row, a rank still "
      "needs {}{}. Try more ranks, a shorter data.seq_len{}",
      format_bytes(memory), cluster.hardware.is_gpu ? ", offload" : "", format_bytes(least),
      reserve > 0 ? fmt::format(", and {} for CUDA and NCCL", format_bytes(reserve)) : "",
      any_layout || cluster.ranks == 1 ? "" : ", or --any-layout");
}

}  // namespace

Plan fastest_that_fits(Config config, const Cluster& cluster, int64_t memory, bool any_layout) {
  config.train.chooses_micro_batch = config.parallel.chooses_zero_stage = false;
  // As in a run, the chain of ordered sums gets only the memory that is left over.
  config.parallel.chains_ordered_sums = false;
  const int64_t limit = memory - cluster.hardware.reserve;
  Search search(cluster, limit);
  if (any_layout) {
    try_every_layout(search, config, cluster);
  } else {
    try_expert_degrees(search, config, cluster);
  }
  const std::optional<Plan>& best = search.best();
  if (!best) refuse_too_little(config, cluster, memory, any_layout);
  return make_plan(resolve_auto_keys(best->config, best->layout, cluster.hardware, limit), cluster);
}

}  // namespace lockstep
