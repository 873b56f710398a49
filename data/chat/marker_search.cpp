#include "data/chat/marker_search.h"

#include <algorithm>
#include <set>

#include "data/chat/chat_kinds.h"

namespace lockstep {
namespace {

// A guard before each control sequence that a message spells tells it from the template's own.
std::string with_leading_guards(std::string_view content, const TokenFinder& special_tokens,
                                std::initializer_list<std::string_view> markers) {
  std::set<size_t> starts;
  for (auto match = special_tokens.find(content, 0); match;
       match = special_tokens.find(content, match->span.begin + 1)) {
    starts.insert(match->span.begin);
  }
  for (const std::string_view marker : markers) {
    for (size_t at = content.find(marker); at != content.npos; at = content.find(marker, at + 1))
      starts.insert(at);
  }
  std::string guarded;
  size_t done = 0;
  for (const size_t start : starts) {
    guarded.append(content.substr(done, start - done)) += jinja::kGuard;
    done = start;
  }
  return guarded.append(content.substr(done));
}

// The end of the first `marker` from `from` on that the template wrote.
size_t end_of_marker(const RenderedChat& chat, std::string_view marker, size_t from) {
  size_t at = chat.text.find(marker, from);
  while (at != std::string::npos && std::ranges::binary_search(chat.guards, at))
    at = chat.text.find(marker, at + 1);
  return at == std::string::npos ? at : at + marker.size();
}

}  // namespace

std::optional<MarkerSearch> MarkerSearch::for_template(const ChatProgram& program,
                                                       const Tokenizer& tokenizer) {
  const TemplateTraits plain;
  const jinja::Items trial = {plain.message("user", "Why?"),
                              plain.message("assistant", kProbeReply)};
  const std::optional<RenderedChat> chat = ChatRenderer(program, {}, trial).attempt(trial, false);
  if (!chat) return std::nullopt;
  const auto eos = tokenizer.named_tokens().find("eos_token");
  for (const ChatKind& kind : kChatKinds) {
    const bool ends_in_eos = kind.terminator.empty() && eos != tokenizer.named_tokens().end();
    MarkerSearch search;
    search.opener_ = kind.opener;
    search.terminator_ = ends_in_eos ? eos->second : kind.terminator;
    if (search.terminator_.empty()) continue;
    const std::vector<TextSpan> found = search.replies(*chat);
    const size_t reply = chat->text.find(kProbeReply);
    if (!found.empty() && found.back().begin <= reply && reply < found.back().end) return search;
  }
  return std::nullopt;
}

std::vector<TextSpan> MarkerSearch::replies(const RenderedChat& chat) const {
  std::vector<TextSpan> spans;
  for (size_t begin = end_of_marker(chat, opener_, 0); begin != std::string::npos;) {
    const size_t end = end_of_marker(chat, terminator_, begin);
    const size_t next = end_of_marker(chat, opener_, begin);
    // Mistral's opener closes every question, answered or not.
    if (end < next) spans.push_back({begin, end});
    begin = next;
  }
  return spans;
}

MarkedChat MarkerSearch::mark(std::span<const Message> messages, const ChatProgram& program,
                              const TokenFinder& special_tokens) const {
  jinja::Items values;
  for (const Message& message : messages) {
    values.emplace_back(jinja::Members{
        {"role", message.role},
        {"content", with_leading_guards(message.content, special_tokens, {opener_, terminator_})}});
  }
  MarkedChat marked{ChatRenderer(program, {}, values).whole(values)};
  const std::vector<TextSpan> found = replies(marked.laid_out);
  // Counted from the end, since a template may begin with an example of its own.
  auto index = std::ssize(found) - std::ranges::count(messages, "assistant", &Message::role);
  for (const Message& message : messages) {
    if (message.role != "assistant") continue;
    if (index >= 0 && message.learnt) marked.targets.push_back(found[index]);
    ++index;
  }
  return marked;
}

}  // namespace lockstep
