#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "config/config.h"
#include "core/error.h"
#include "job/agreement.h"

// Each of these is collective, and refuses ranks that would compute from different things: stale
// local copies, or a run that saved between their looks at it. It names the rank, its host and the
// difference.
namespace lockstep {

// The program itself.
void require_same_build(World& world);

// Config::values and the tokenizer's files. Where input lies may differ, as may the keys that only
// concern a host.
void require_same_config(const Config& config, World& world);

// Every byte of a Hugging Face folder's weights and of an adapter's base, or the manifest of a
// checkpoint or of a run's newest one. `key` says where the user named it.
void require_same_model(std::string_view key, const std::filesystem::path& path, World& world);

// The config, and the models that a launch of it would read.
void require_same_training(const Config& config, World& world);

}  // namespace lockstep
