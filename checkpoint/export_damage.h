#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/options.h"

// Whether the folders that a run exported are still whole.
namespace lockstep {

// In the run's folder: model, and under LoRA adapter. QLoRA writes only that, since the merged
// model would be several times the size of its base.
std::vector<std::filesystem::path> export_names(const ModelOptions& model);

// Which file is missing or cut short, if any. `checkpoint` is the one that it was made from, and
// may be gone. A file that the user has edited or added is no damage.
std::optional<std::string> find_export_damage(const std::filesystem::path& exported,
                                              const std::filesystem::path& checkpoint);

// Whether a folder has files of an export, but not its weights whole. Nothing then tells whose it
// is, so it may be set aside but not replaced.
bool is_remnant_of_export(const std::filesystem::path& exported);

}  // namespace lockstep
