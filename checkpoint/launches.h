#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"

// The settings that were in force at each step of a run, which resumes may have changed.
namespace lockstep {

// Adds the launch that trains the steps after `after_step` with the identity's settings, unless it
// trains as the one before did.
void record_launch(RunIdentity& identity, int64_t after_step, int64_t last_step);

// The launch that took `step`. Nothing if the run has no record of it, and no checkpoint after it.
std::optional<Launch> settings_at(const std::filesystem::path& run_folder, int64_t step);

// The value of one of kRoundingDegrees.
int64_t degree_of(const Launch& launch, const std::string& key);

// KEY=VALUE for load_config(), to make the run's config that of the launch. The layout is left out.
std::vector<std::string> overrides_of(const Launch& launch);

}  // namespace lockstep
