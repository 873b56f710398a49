#pragma once

#include <set>
#include <string>
#include <vector>

#include "data/chat/chat.h"
#include "data/chat/template_traits.h"

namespace lockstep {

using ChatNotices = std::set<std::string>;

struct AdaptedMessage {
  std::string role;
  std::string content;  // with guards
  bool is_learnt_reply = false;
  bool has_joined_reasoning =
      false;  // in `content`, but not in the value: later turns do not see it
  std::vector<std::string> reasoning_keys;  // those of its members that hold some
};

// A chat in the form that one template reads.
struct AdaptedChat {
  std::vector<AdaptedMessage> messages;
  jinja::Items values;       // of the same messages
  jinja::Members variables;  // with "tools", if there are any
};

// Refuses what no template could take: no message, too many, or an unknown role.
void check_messages(std::span<const Message> messages);

// The members of a JSON object. Refuses one that `roots` do not read, since it would change
// nothing.
jinja::Members template_variables(std::string_view json, std::span<const jinja::Node* const> roots,
                                  const TokenFinder& markers);

// Moves reasoning to where the template looks for it, and gives tool calls the form that it takes.
// Text that spells one of `markers` is guarded.
AdaptedChat adapt_chat(const Chat& chat, const ChatProgram& program, const TemplateTraits& traits,
                       const TokenFinder& markers, ChatNotices& remarks);

}  // namespace lockstep
