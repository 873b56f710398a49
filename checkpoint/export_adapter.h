#pragma once

#include <filesystem>

#include "checkpoint/checkpoint_reader.h"
#include "core/dtype.h"

namespace lockstep {

// Writes a LoRA run's adapters as a folder that PEFT loads. Refuses any other run.
void export_adapter(CheckpointReader& checkpoint, const std::filesystem::path& folder, DType dtype);

}  // namespace lockstep
