#include "launch/config/begun_run.h"

#include <array>
#include <string>

#include "checkpoint/catalog.h"

namespace lockstep {

std::optional<Settings> settings_of_run(const std::filesystem::path& run_dir) {
  // What is damaged is reported when the run starts.
  try {
    if (has_identity(run_dir)) return read_identity(run_dir).settings;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
  }
  for (const std::filesystem::path& checkpoint : Catalog(run_dir).newest_first()) {
    try {
      return read_manifest(checkpoint).identity.settings;
    } catch (const InputError&) {
      continue;
    }
  }
  return std::nullopt;
}

void keep_defaults(Config& config, const std::optional<Settings>& begun,
                   const UserSettings& settings) {
  constexpr const char* kKey = "run.defaults_version";
  int64_t& version = config.run.defaults_version;
  if (begun) {
    const std::string stored = begun->contains(kKey) ? begun->at(kKey) : "1";
    const int64_t kept = UserSettings(std::array{fmt::format("{}={}", kKey, stored)})
                             .to_config()
                             .run.defaults_version;
    if (settings.given(kKey) != nullptr && version != kept) {
      settings.refuse_key(kKey, fmt::format("is {}, but the run in {} began with {}", version,
                                            config.run.dir.string(), kept));
    }
    version = kept;
  }
  config.data.defaults_version = version;
  if (version > 1) {
    config.train.chooses_micro_batch |= settings.given("train.micro_batch") == nullptr;
    config.parallel.chooses_zero_stage |= settings.given("parallel.zero_stage") == nullptr;
  }
}

}  // namespace lockstep
