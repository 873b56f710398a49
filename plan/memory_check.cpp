#include "plan/memory_check.h"

#include <algorithm>
#include <string>

#include "core/error.h"
#include "job/agreement.h"
#include "kernels/cuda/cuda_backend.h"
#include "plan/dry_run.h"
#include "train/setup/host_memory.h"
#include "train/setup/warnings.h"

namespace lockstep {
namespace {

// A dry run stages real batches, so a huge run is first tried with smaller ones.
constexpr int64_t kFirstTriedTokens = int64_t{1} << 16;

// The run needs at least what it would with micro-batches of at most `tokens`.
Config within_reach(Config config, DType precision, int64_t tokens) {
  config.train.precision = precision;
  config.data.seq_len = std::min(config.data.seq_len, tokens);
  config.train.micro_batch = std::min(config.train.micro_batch, tokens / config.data.seq_len);
  return config;
}

// A CPU's pages cost nothing until they are written, and the room for activations is written only
// as far as rows are filled. Packed rows are at least half full for as long as the data lasts.
int64_t certain_on_cpu(const MemoryParts& memory, const Config& config) {
  const bool packed = config.train.steps && config.data.packing != Packing::none;
  return memory.state + (packed ? (memory.peak - memory.state) / 2 : 0);
}

int64_t require_fit(const Config& config, const Placement& placement, World& world,
                    int64_t tokens) {
  const bool on_gpu = !placement.backend->device().is_host();
  const MemoryParts memory =
      dry_run(within_reach(config, placement.precision, tokens), placement.mesh->layout(),
              world.rank(), on_gpu ? assumed_gpu() : assumed_cpu())
          .memory;
  std::string shortage =
      host_shortage(on_gpu ? memory.host_peak : certain_on_cpu(memory, config), on_gpu, world);
  if (const int64_t there = on_gpu ? find_gpu(world.node_rank()).memory : kNoMemoryLimit;
      memory.peak > there) {
    shortage = fmt::format("rank {} needs {} of GPU memory, and its {} has {}", world.rank(),
                           format_bytes(memory.peak), placement.backend->device().name(),
                           format_bytes(there));
  }
  shortage = first_error(world, shortage);
  if (shortage.empty()) return on_gpu ? memory.host_peak : memory.peak;
  refuse(
      "this run cannot fit: {}. These need less: {}. `lockstep plan CONFIG --ranks N --memory "
      "SIZE` finds settings that fit",
      shortage, ways_to_save_memory(config));
}

}  // namespace

int64_t require_memory_fit(const Config& config, const Placement& placement, World& world) {
  const int64_t rows = std::min(config.train.micro_batch, config.train.global_batch);
  const int64_t most = std::min(rows * config.data.seq_len, kMostPlannedTokens);
  for (int64_t tokens = kFirstTriedTokens; tokens < most; tokens *= 4) {
    require_fit(config, placement, world, tokens);
  }
  return require_fit(config, placement, world, kMostPlannedTokens);
}

}  // namespace lockstep
