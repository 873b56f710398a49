#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "config/config.h"
#include "launch/config/config_use.h"

namespace lockstep {

// The checked and resolved config of a YAML file, with "key=value" overrides on top. A run folder
// stands for its config.yaml, with run.dir where the folder is now. What it names on the hub is
// downloaded.
Config load_config(const std::filesystem::path& file_or_run,
                   std::span<const std::string> overrides = {},
                   ConfigUse use = ConfigUse::training);

}  // namespace lockstep
