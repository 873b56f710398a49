#include "launch/config/chat_settings.h"

#include <array>
#include <filesystem>
#include <string>

#include "checkpoint/catalog.h"
#include "checkpoint/manifest.h"
#include "core/file.h"
#include "data/chat/chat_sources.h"

namespace lockstep {
namespace {

constexpr const char* kDateKey = "data.chat_template_date";

// A fork goes on through its parent's rows. What is damaged is reported when the run starts.
std::optional<Settings> settings_of_parent(const std::filesystem::path& parent) {
  try {
    return read_manifest(parent).identity.settings;
  } catch (const InputError&) {
    return settings_of_run(parent);
  }
}

}  // namespace

void resolve_chat_settings(Config& config, const std::optional<Settings>& begun) {
  DataOptions& data = config.data;
  const std::filesystem::path kept =
      config.run.dir / "kept" / kTokenizerFolder / "chat_template.jinja";
  if (begun && !is_chat_template_name(data.chat_template) && !path_exists(data.chat_template) &&
      path_exists(kept)) {
    data.chat_template = kept;
  }

  if (data.defaults_version == 1 || !data.chat_template_date.empty() ||
      !chat_template_reads_date(data))
    return;
  const std::optional<Settings> earlier =
      begun || !config.run.fork_from ? begun : settings_of_parent(*config.run.fork_from);
  if (earlier && earlier->contains(kDateKey)) {
    const std::array assignment = {fmt::format("{}={}", kDateKey, earlier->at(kDateKey))};
    data.chat_template_date = UserSettings(assignment).to_config().data.chat_template_date;
  }
  if (data.chat_template_date.empty()) data.chat_template_date = todays_date();
}

}  // namespace lockstep
