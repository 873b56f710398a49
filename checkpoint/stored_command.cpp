#include "checkpoint/stored_command.h"

#include <algorithm>
#include <limits>
#include <string>

#include "checkpoint/catalog.h"
#include "checkpoint/encoding.h"
#include "checkpoint/manifest.h"
#include "core/file.h"
#include "core/json.h"
#include "monitor/logs/run_files.h"

namespace lockstep {
namespace {

void replace_first(std::string& text, const std::string& from, const std::string& to) {
  if (const size_t at = text.find(from); at != std::string::npos) text.replace(at, from.size(), to);
}

std::string checksum_after_first_line(std::string_view text) {
  return checksum(text.substr(text.find('\n') + 1));
}

// As JSON; "null" if there is none.
std::string stored_command(const std::filesystem::path& checkpoint) {
  try {
    return setting_or(read_manifest(checkpoint).identity.settings, "monitor.alert_command", "null");
  } catch (const InputError&) {
    return "null";
  }
}

// The text is edited, since writing it anew would change its format.
void erase_from_manifest(const std::filesystem::path& checkpoint) {
  const std::string command = stored_command(checkpoint);
  if (command == "null") return;
  std::string text = read_file(checkpoint / kManifestName, std::numeric_limits<int64_t>::max());
  const std::string earlier = checksum_after_first_line(text);
  replace_first(text, "\"monitor.alert_command\":" + command, "\"monitor.alert_command\":null");
  // The config is a string, so there it is quoted twice.
  const std::string quoted = json_value(command).text;
  replace_first(text, "alert_command: " + quoted.substr(1, quoted.size() - 2),
                "alert_command: null");
  replace_first(text, earlier, checksum_after_first_line(text));
  replace_file(checkpoint / kManifestName, text);
}

}  // namespace

// run.json comes last, since it tells what to look for in config.yaml.
void erase_stored_command(const std::filesystem::path& run_folder) {
  std::ranges::for_each(Catalog(run_folder).newest_first(), erase_from_manifest);
  RunIdentity identity;
  try {
    identity = read_identity(run_folder);
  } catch (const InputError&) {
    return;  // a resume writes both files anew
  }
  const auto command = identity.settings.find("monitor.alert_command");
  if (command == identity.settings.end() || command->second == "null") return;
  if (const auto config = run_folder / kRunConfig; std::filesystem::exists(config)) {
    std::string text = read_file(config, std::numeric_limits<int64_t>::max());
    replace_first(text, "alert_command: " + command->second, "alert_command: null");
    replace_file(config, text);
  }
  command->second = "null";
  write_identity(run_folder, identity);
}

}  // namespace lockstep
