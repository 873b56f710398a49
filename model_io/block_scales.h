#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "model_io/stored_values.h"

namespace lockstep {

// For a folder whose weights are in FP8, as DeepSeek's and Qwen's are: moves each weight's scales
// out of `tensors` and into the weight, which then reads as the values that it stands for. Refuses
// a weight whose scales are missing, or do not fit the blocks that `config_json` states.
void attach_block_scales(const std::filesystem::path& config_json,
                         std::map<std::string, StoredValues>& tensors);

}  // namespace lockstep
