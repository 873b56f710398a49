#include "launch/config/begun_run.h"

#include "checkpoint/catalog.h"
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
    const int64_t kept = config_with(kKey, setting_or(*begun, kKey, "1")).run.defaults_version;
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
    data.chat_template_date = config_with(kDateKey, earlier->at(kDateKey)).data.chat_template_date;
  }
  if (data.chat_template_date.empty()) data.chat_template_date = todays_date();
}

void keep_bias_update_rate(Config& config, const std::optional<Settings>& begun) {
  constexpr const char* kKey = "model.router_bias_update_rate";
  std::optional<double>& rate = config.balance.bias_update_rate;
  if (rate || !config.run.fork_from || config.model.shape.num_experts == 0) return;
  const std::optional<Settings> earlier = begun ? begun : settings_of_parent(*config.run.fork_from);
  if (!earlier || !earlier->contains(kKey)) return;
  rate = config_with(kKey, earlier->at(kKey)).balance.bias_update_rate;
  if (!rate && path_setting(*earlier, "model.init_from")) rate = 0;
}

}  // namespace lockstep
