#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"
#include "config/setting.h"
#include "monitor/logs/run_files.h"

namespace lockstep {

constexpr int64_t kMostConfigBytes = 4 << 20;

// Whether the file is the config.yaml of a run that has begun.
bool is_config_of_run(const std::filesystem::path& file);

// The keys that a user has set, each with the value that wins. All are known keys.
class UserSettings {
 public:
  // The file on top of those that it extends, and the "key=value" overrides on top of all.
  // `of_run` says that the user named only its folder.
  UserSettings(const std::filesystem::path& file, std::span<const std::string> overrides,
               bool of_run = false);
  // For a command that has no config file.
  explicit UserSettings(std::span<const std::string> overrides);

  // Checks each value by itself. Where it is left open, run.dir and data.tokenizer are empty and
  // a size of the model is 0.
  Config to_config() const;

  // Null for a key that is not set, or set to null.
  const Setting* given(const std::string& key) const;

  // Whether the key is set, even to null.
  bool mentions(const std::string& key) const { return by_key_.contains(key); }

  // The keys that a run's config.yaml sets in vain, since they run a command or write elsewhere.
  const std::vector<std::string>& passed_over() const { return passed_over_; }

  // "<place>: <key> <problem>", where the place is the file itself if the key is not set.
  [[noreturn]] void refuse_key(const std::string& key, std::string_view problem) const;

 private:
  std::filesystem::path file_;
  std::map<std::string, Setting> by_key_;
  std::vector<std::string> passed_over_;
};

// The defaults, but for one key that has this value as a run stores it.
Config config_with(const std::string& key, const std::string& json);

}  // namespace lockstep
