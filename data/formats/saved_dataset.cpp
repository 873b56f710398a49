#include "data/formats/saved_dataset.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "core/error.h"
#include "core/file.h"
#include "core/lfs_pointer.h"
#include "core/text.h"
#include "core/text_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDatasetState = "state.json";
constexpr const char* kDatasetSplits = "dataset_dict.json";

// The strings of the list `key`, or of its objects' "filename". Each names an entry of the folder.
std::vector<std::string> listed_names(const fs::path& file, const char* key) {
  constexpr int64_t kMostBytes = int64_t{64} << 20;
  refuse_lfs_pointer(file);
  const auto document = nlohmann::json::parse(read_text_file(file, kMostBytes), nullptr, false);
  std::vector<std::string> names;
  try {
    for (const nlohmann::json& entry : document.at(key)) {
      names.push_back((entry.is_object() ? entry.at("filename") : entry).get<std::string>());
    }
  } catch (const nlohmann::json::exception&) {
    names.clear();
  }
  if (names.empty()) {
    refuse("{} does not list \"{}\" as save_to_disk() writes them", printable(file.string()), key);
  }
  for (const std::string& name : names) {
    if (name.find('/') == std::string::npos && name != "..") continue;
    refuse("{} lists \"{:.100}\", which is not in its folder", printable(file.string()),
           printable(name));
  }
  return names;
}

fs::path split_folder(const fs::path& folder, bool for_validation) {
  const std::vector<std::string> splits = listed_names(folder / kDatasetSplits, "splits");
  const std::vector<std::string> wanted =
      for_validation ? std::vector<std::string>{"validation", "valid", "val", "dev", "eval", "test"}
                     : std::vector<std::string>{"train"};
  const auto split = std::ranges::find_first_of(wanted, splits);
  if (split != wanted.end()) return folder / *split;
  refuse("{} has no split \"{}\" (it has {:.200}); name the folder of one, as in {}",
         printable(folder.string()), wanted[0], printable(fmt::to_string(fmt::join(splits, ", "))),
         printable((folder / splits[0]).string()));
}

}  // namespace

bool is_saved_dataset(const fs::path& path) {
  return path_exists(path / kDatasetSplits) ||
         (path_exists(path / kDatasetState) && path_exists(path / "dataset_info.json"));
}

std::vector<fs::path> saved_dataset_files(const fs::path& folder, bool for_validation) {
  const fs::path split =
      path_exists(folder / kDatasetSplits) ? split_folder(folder, for_validation) : folder;
  std::vector<fs::path> files;
  // Not all Arrow files there: map() leaves its caches among them.
  for (const std::string& name : listed_names(split / kDatasetState, "_data_files")) {
    files.push_back(split / name);
  }
  return files;
}

}  // namespace lockstep
