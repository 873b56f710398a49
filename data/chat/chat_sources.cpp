#include "data/chat/chat_sources.h"

#include <xxhash.h>

#include <algorithm>
#include <ctime>

#include "core/error.h"
#include "core/lfs_pointer.h"
#include "core/text.h"
#include "core/text_file.h"
#include "data/chat/chat_kinds.h"
#include "data/chat/chat_program.h"
#include "data/tokenizer/read_tokenizer.h"
#include "data/tokenizer/tokenizer_config.h"

namespace lockstep {
namespace {

// A template is needed only once there is a chat, and its faults are reported then.
ChatSources readable_sources(const DataOptions& options) {
  try {
    const bool is_own = options.chat_template == "auto";
    return read_chat_sources(is_own ? read_tokenizer_files(options.tokenizer) : TokenizerFiles{},
                             options.chat_template);
  } catch (const InputError&) {
    return {};
  }
}

bool reads_date(const ChatSources& sources) {
  return std::ranges::any_of(sources, [](const auto& named) {
    return named.second.find("strftime_now") != std::string::npos;
  });
}

}  // namespace

bool is_chat_template_name(std::string_view name) {
  return name == "auto" || std::ranges::count(kChatKinds, name, &ChatKind::name) > 0;
}

ChatSources read_chat_sources(const TokenizerFiles& files, const std::string& name) {
  if (name == "auto") {
    ChatSources own = read_tokenizer_config(files).chat_templates;
    if (own.empty())
      refuse("the tokenizer {} has no chat template; {}", printable(files.name), kNameATemplate);
    return own;
  }
  const auto* kind = std::ranges::find(kChatKinds, name, &ChatKind::name);
  if (kind != kChatKinds.end()) return {{"default", std::string(kind->source)}};
  refuse_lfs_pointer(name);
  return {{"default", read_text_file(name, kMostTemplateBytes)}};
}

std::string todays_date() {
  const std::time_t now = std::time(nullptr);
  std::tm day{};
  require(localtime_r(&now, &day) != nullptr, "the clock gives no date");
  return fmt::format("{:04}-{:02}-{:02}", day.tm_year + 1900, day.tm_mon + 1, day.tm_mday);
}

bool chat_template_reads_date(const DataOptions& options) {
  return reads_date(readable_sources(options));
}

std::string chat_template_hash(const DataOptions& options) {
  const ChatSources sources = readable_sources(options);
  uint64_t hash = 0;
  const auto add = [&](std::string_view text) {
    hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
  };
  for (const auto& [name, source] : sources) {
    add(name);
    add(source);
  }
  add(options.chat_template_kwargs);
  if (reads_date(sources))
    add(options.chat_template_date.empty() ? todays_date() : options.chat_template_date);
  return fmt::format("{:016x}", hash);
}

}  // namespace lockstep
