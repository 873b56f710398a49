#include "train/loop/results.h"

#include <algorithm>

#include "checkpoint/catalog.h"
#include "checkpoint/export_adapter.h"
#include "checkpoint/stored_model.h"
#include "checkpoint/stored_model_type.h"
#include "checkpoint/weights_hash.h"
#include "model/hub/model_writer.h"
#include "monitor/logs/run_files.h"
#include "parallel/comm/gather.h"

namespace lockstep {

void export_final_model(const RunFolder& folder, int64_t step, World& world) {
  if (world.is_root()) {
    const auto heartbeat = [&world] { world.heartbeat(); };
    CheckpointReader checkpoint(Catalog(folder.held()).path_of(step), heartbeat);
    const StoredModel model = model_in_checkpoint(checkpoint.folder(), heartbeat);
    write_model_folder(folder.held() / kRunModel, model.shape, *model.weights, export_type(model),
                       model.tokens);
    if (checkpoint.manifest().lora)
      export_adapter(checkpoint, adapter_path(folder.held()), DType::fp32);
  }
  world.barrier();
}

Summary summarise(const Trainer& trainer, Device& device, World& world) {
  const std::vector<MemoryUse> ranks = gather_each(trainer.memory(), world);
  const auto largest = [&](int64_t MemoryUse::*part) {
    return std::ranges::max(ranks, {}, part).*part;
  };
  return {.steps = trainer.counters().step,
          .weights_hash = weights_hash(trainer.shards(ShardExtent::unique).masters, device, world),
          .state_bytes = largest(&MemoryUse::state),
          .peak_bytes = largest(&MemoryUse::peak),
          .more = {{"activation_bytes", largest(&MemoryUse::activations)},
                   {"offloaded_bytes", largest(&MemoryUse::offloaded)}}};
}

}  // namespace lockstep
