#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/manifest.h"
#include "launch/config/user_settings.h"

// What a config takes over from the run that is already in its run.dir.
namespace lockstep {

// The settings of that run's latest launch, or nothing if no run has begun there.
std::optional<Settings> settings_of_run(const std::filesystem::path& run_dir);

// Gives a begun run the defaults that it began with, and refuses a config that asks for others.
void keep_defaults(Config& config, const std::optional<Settings>& begun,
                   const UserSettings& settings);

// So that a run's chats keep their tokens: takes the kept copy of a template file that is gone, and
// fixes the day for a template that reads it. `begun` are the settings of the run in run.dir.
void resolve_chat_settings(Config& config, const std::optional<Settings>& begun);

// A fork that names no rate for its routers' biases keeps its parent's, so that a fine-tune's stay
// as they are. The model's shape must be resolved.
void keep_bias_update_rate(Config& config, const std::optional<Settings>& begun);

}  // namespace lockstep
