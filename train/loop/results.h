#pragma once

#include "monitor/logs/run_folder.h"
#include "train/step/trainer.h"

// What a run leaves behind when it has taken its last step and saved it. Both are collective.
namespace lockstep {

// Writes model/, and under LoRA adapter/ too, from that step's checkpoint, so that no rank ever
// holds the whole model.
void export_final_model(const RunFolder& folder, int64_t step, World& world);

// With the memory figures of the largest rank.
Summary summarise(const Trainer& trainer, Device& device, World& world);

}  // namespace lockstep
