#include "plan/choices.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/integers.h"
#include "kernels/cuda/cuda_backend.h"
#include "train/setup/host_memory.h"
#include "train/setup/layout.h"

namespace lockstep {
namespace {

// No device gains from more, and the dry run stages every token.
constexpr int64_t kMostChosenTokens = int64_t{1} << 16;
// What a larger micro-batch must gain to be worth its memory. A CPU's estimate is the rougher one.
constexpr double kGpuGain = 0.01;
constexpr double kCpuGain = 0.05;
// And to be worth a stage that sends more, since a real network may be far slower than the assumed.
constexpr double kStageGain = 0.05;
// The share of the memory that is spent only for speed. A CPU's also holds the data, the copy for a
// checkpoint and other programs.
constexpr double kGpuShare = 0.9;
constexpr double kCpuShare = 0.5;

bool chooses_size(const Config& config) {
  return config.train.chooses_micro_batch && !config.train.reproducible;
}

bool may_chain(const Config& config, const MeshLayout& layout) {
  return config.train.reproducible && layout.shard > 1 && layout.has_several_nodes();
}

bool has_choices(const Config& config, const MeshLayout& layout) {
  const int64_t rows = std::min(config.train.micro_batch, config.train.global_batch);
  return rows * config.data.seq_len <= kMostPlannedTokens &&
         (chooses_size(config) || (config.parallel.chooses_zero_stage && layout.shard > 1) ||
          may_chain(config, layout));
}

Config concluded(Config config) {
  // Nobody looks for spikes, so nobody asks which rank made one.
  if (!config.monitor.loss_threshold && !config.monitor.norm_threshold &&
      config.parallel.rank_norms == RankNorms::automatic) {
    config.parallel.rank_norms = RankNorms::none;
  }
  if (std::exchange(config.train.chooses_micro_batch, false)) {
    config.values["train.micro_batch"] = std::to_string(config.train.micro_batch);
  }
  if (std::exchange(config.parallel.chooses_zero_stage, false)) {
    config.values["parallel.zero_stage"] = std::to_string(config.parallel.zero_stage);
  }
  return config;
}

class Chooser {
 public:
  Chooser(const MeshLayout& layout, const Hardware& hardware, int64_t memory)
      : layout_(layout),
        hardware_(hardware),
        memory_(memory),
        spare_(static_cast<int64_t>(static_cast<double>(memory) *
                                    (hardware.is_gpu ? kGpuShare : kCpuShare))) {}

  Config choose(Config config) const {
    config.parallel.chains_ordered_sums = false;
    if (std::optional<Candidate> least = at_lowest_stage(config, memory_)) {
      config = chooses_size(config) ? grown(std::move(*least)) : std::move(least->config);
    } else if (config.parallel.chooses_zero_stage && layout_.shard > 1) {
      config.parallel.zero_stage = 3;
    }
    config.parallel.chains_ordered_sums = true;
    if (may_chain(config, layout_) && !seconds_within(config, spare_)) {
      config.parallel.chains_ordered_sums = false;
    }
    return config;
  }

 private:
  struct Candidate {
    Config config;
    double seconds = 0;
  };

  // Stage 1 keeps whole gradients, and so sends them once a step. Where that saves nothing, stage 2
  // comes first.
  std::vector<int64_t> stages_to_try(const Config& config) const {
    if (!config.parallel.chooses_zero_stage) return {config.parallel.zero_stage};
    if (layout_.shard == 1) return {2};
    if (accumulation_steps(config, layout_) > 1 && !config.train.reproducible &&
        config.parallel.offload != Offload::all) {
      return {1, 2, 3};
    }
    return {2, 1, 3};
  }

  std::optional<Candidate> at_lowest_stage(Config config, int64_t limit) const {
    for (const int64_t stage : stages_to_try(config)) {
      config.parallel.zero_stage = stage;
      const bool for_speed = config.parallel.chooses_zero_stage && stage == 1;
      if (const auto seconds = seconds_within(config, for_speed ? spare_ : limit)) {
        return Candidate{std::move(config), *seconds};
      }
    }
    return std::nullopt;
  }

  // Each size tried is about twice the last, and cuts a rank's rows into even parts.
  Config grown(Candidate best) const {
    Config config = best.config;
    const int64_t rows = ceil_div(config.train.global_batch, layout_.batch_ranks());
    // Experts may gain only at the largest size, which spares the pass that counts their loads.
    const int most_misses = config.model.shape.num_experts > 0 ? INT_MAX : 2;
    int misses = 0;
    for (int64_t most = 2; most < 2 * rows && misses < most_misses; most *= 2) {
      config.train.micro_batch = ceil_div(rows, ceil_div(rows, most));
      if (config.train.micro_batch * config.data.seq_len > kMostChosenTokens) break;
      std::optional<Candidate> larger = at_lowest_stage(config, spare_);
      if (!larger) break;
      const bool sends_more =
          larger->config.parallel.zero_stage > best.config.parallel.zero_stage &&
          (larger->config.parallel.zero_stage == 3 || accumulation_steps(config, layout_) > 1);
      const double gain = sends_more ? kStageGain : hardware_.is_gpu ? kGpuGain : kCpuGain;
      const bool is_better = larger->seconds < (1 - gain) * best.seconds;
      if (is_better) best = std::move(*larger);
      misses = is_better ? 0 : misses + 1;
    }
    return std::move(best.config);
  }

  std::optional<double> seconds_within(const Config& config, int64_t limit) const {
    // Huge rows are tried shorter first, since staging them is costly.
    Config shorter = config;
    for (int64_t length = kMostChosenTokens; length < config.data.seq_len; length *= 4) {
      shorter.data.seq_len = length;
      if (!plan_within(shorter, layout_, {.hardware = hardware_}, limit)) return std::nullopt;
    }
    const std::optional<Plan> plan = plan_within(config, layout_, {.hardware = hardware_}, limit);
    return plan ? std::optional(plan->seconds) : std::nullopt;
  }

  const MeshLayout& layout_;
  const Hardware& hardware_;
  int64_t memory_;
  int64_t spare_;
};

// Collective. Ranks of one machine or control group share its memory.
int64_t host_share(World& world) {
  const HostMemory host = host_memory();
  const std::string pool = host_name() + ' ' + host.owner;
  return host.bytes / std::ranges::count(world.all_gather(pool), pool);
}

}  // namespace

Config resolve_auto_keys(Config config, const MeshLayout& layout, const Hardware& hardware,
                         int64_t memory) {
  if (has_choices(config, layout)) config = Chooser(layout, hardware, memory).choose(config);
  return concluded(std::move(config));
}

Config resolve_auto_keys(const Config& config, const Cluster& cluster) {
  const Hardware& hardware = cluster.hardware;
  int64_t memory = host_memory().bytes / cluster.ranks_per_node;
  if (hardware.is_gpu) {
    const Gpu gpu = find_gpu(0);
    memory = (gpu.problem.empty() ? gpu.memory : hardware.memory) - hardware.reserve;
  }
  return resolve_auto_keys(config, layout_on(config, cluster), hardware, memory);
}

Config resolve_auto_keys(const Config& config, const Placement& placement, World& world) {
  const MeshLayout& layout = placement.mesh->layout();
  if (!has_choices(config, layout)) return concluded(config);
  const Device& device = placement.backend->device();
  Hardware hardware = device.is_host() ? assumed_cpu() : assumed_gpu();
  hardware.automatic_precision = placement.precision;
  int64_t memory =
      device.is_host() ? host_share(world) : device.free_bytes().value() - hardware.reserve;
  for (const std::string& theirs : world.all_gather(std::to_string(memory))) {
    memory = std::min<int64_t>(memory, std::stoll(theirs));
  }
  // Ranks with other processors would assume other rates, so the root's choice holds.
  Config chosen = Chooser(layout, hardware, memory).choose(config);
  ParallelOptions& parallel = chosen.parallel;
  std::istringstream roots(world.from_root(fmt::format(
      "{} {} {:d}", chosen.train.micro_batch, parallel.zero_stage, parallel.chains_ordered_sums)));
  roots >> chosen.train.micro_batch >> parallel.zero_stage >> parallel.chains_ordered_sums;
  require(!roots.fail(), "the ranks could not agree on the planner's choices");
  return concluded(std::move(chosen));
}

}  // namespace lockstep
