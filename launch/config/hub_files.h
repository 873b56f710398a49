#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "launch/config/config_use.h"
#include "launch/config/user_settings.h"

// Models, tokenizers and sources that a config names on the Hugging Face hub.
namespace lockstep {

// Downloads what `use` needs of them, and puts their paths in the cache in place of their names. A
// run that has `begun` gets the commits that it began with.
void locate_hub_files(Config& config, const UserSettings& settings,
                      const std::optional<Settings>& begun, ConfigUse use);

// A key's value with each such path as its name and commit again, which holds on any host.
std::string with_hub_names(std::string json, const Config& config);

}  // namespace lockstep
