#include "checkpoint/export_damage.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "checkpoint/manifest.h"
#include "core/error.h"
#include "core/file.h"
#include "model_io/adapter_folder.h"
#include "model_io/model_folder.h"
#include "model_io/safetensors.h"
#include "monitor/logs/run_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool is_adapter_export(const fs::path& exported) { return exported.filename() == kRunAdapter; }

std::set<fs::path> weights_files_of(const fs::path& exported) {
  if (is_adapter_export(exported)) return {kAdapterWeightsFile};
  if (!fs::exists(exported / kWeightsIndex)) return {kSingleWeightsFile};
  std::set<fs::path> files;
  for (const auto& [tensor, file] : read_weights_index(exported / kWeightsIndex))
    files.insert(file);
  return files;
}

std::optional<std::string> damage_to_weights(const fs::path& exported) {
  try {
    for (const fs::path& name : weights_files_of(exported)) {
      read_safetensors_header(File::open(exported / name));
    }
    return {};
  } catch (const InputError& error) {
    return error.what();
  }
}

std::optional<std::string> damage_to_text(const fs::path& file, const fs::path& original) {
  if (!fs::is_regular_file(file)) return file.string() + " is missing";
  const std::string text = read_file(file, kMostTokenizerFileBytes);
  const bool is_cut = file.extension() == ".json"
                          ? !nlohmann::json::accept(text)
                          : fs::file_size(original) > text.size() &&
                                read_file(original, kMostTokenizerFileBytes).starts_with(text);
  return is_cut ? std::optional(file.string() + " is cut short") : std::nullopt;
}

}  // namespace

std::vector<fs::path> export_names(const ModelOptions& model) {
  if (model.lora && model.quantize) return {kRunAdapter};
  if (model.lora) return {kRunModel, kRunAdapter};
  return {kRunModel};
}

std::optional<std::string> find_export_damage(const fs::path& exported,
                                              const fs::path& checkpoint) {
  if (!fs::exists(exported)) return exported.string() + " is missing";
  if (auto damage = damage_to_weights(exported)) return damage;
  std::set<fs::path> names = {kConfigJson, "generation_config.json"};
  if (is_adapter_export(exported)) names = {kAdapterConfig};
  const fs::path originals = checkpoint / kTokenizerFolder;
  std::error_code has_none;
  for (const fs::path& file : fs::directory_iterator(originals, has_none)) {
    names.insert(file.filename());
  }
  for (const fs::path& name : names) {
    if (auto damage = damage_to_text(exported / name, originals / name)) return damage;
  }
  const fs::path base = exported / kAdapterBaseFolder;
  return is_adapter_export(exported) && fs::exists(base) ? find_export_damage(base, checkpoint)
                                                         : std::nullopt;
}

bool is_remnant_of_export(const fs::path& exported) {
  std::error_code no_folder;
  const bool has_parts =
      std::ranges::any_of(fs::directory_iterator(exported, no_folder), [](const fs::path& file) {
        return file.extension() == ".safetensors" ||
               file.filename().string().ends_with("config.json") ||
               file.filename() == "tokenizer.json";
      });
  return has_parts && damage_to_weights(exported);
}

}  // namespace lockstep
