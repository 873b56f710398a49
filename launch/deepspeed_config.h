#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

struct DeepSpeedConversion {
  std::map<std::string, std::string> settings;  // "optim.lr" to its value in YAML
  std::vector<std::string> left_out;            // each "their.name: why"
};

// `ranks` is the size of the DeepSpeed job, which a file without train_batch_size needs.
DeepSpeedConversion convert_deepspeed(const std::filesystem::path& file,
                                      std::optional<int64_t> ranks);

}  // namespace lockstep
