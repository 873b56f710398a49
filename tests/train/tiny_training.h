#pragma once

#include "core/integers.h"
#include "core/random.h"
#include "train/step/trainer.h"

namespace lockstep::testing {

inline Config tiny_config() {
  Config config;
  config.run = {.device = DeviceKind::cpu, .threads = 1};
  config.model.shape = {"llama", 257, 72, 100, 3, 6, 2, 12, 64};
  config.data.seq_len = 50;
  config.train = {.global_batch = 12, .micro_batch = 2, .precision = DType::fp32};
  return config;
}

// Each of `count` micro-batches is one document of `tokens` random ids.
inline StepBatch random_batch(int64_t count, int32_t tokens, const World& world) {
  StepBatch batch{.total_micro_batches = count,
                  .total_inputs = count * tokens,
                  .total_targets = count * tokens};
  for (int64_t number = world.rank(); number < count; number += world.size()) {
    MicroBatch& micro = batch.micro_batches.emplace_back();
    for (int32_t token = 0; token < tokens; ++token) {
      micro.input_ids.push_back(narrow<int32_t>(random_bits(number, token) % 257));
      micro.targets.push_back(narrow<int32_t>(random_bits(number, token + 1) % 257));
      micro.places.push_back(narrow<int32_t>(number * tokens + token));
    }
    micro.document_lengths = {tokens};
  }
  return batch;
}

inline Placement quiet_placement(const Config& config, World& world) {
  return place(config, world, [](std::string_view) {});
}

inline void initialise(Trainer& trainer) {
  trainer.initialise_weights();
  trainer.start();
}

}  // namespace lockstep::testing
