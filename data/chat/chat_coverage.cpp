// A number is added to each part of a copy of the chat, and is then looked for in what the template
// writes. Digits come through trimming, escaping and changes of case.
#include "data/chat/chat_coverage.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/error.h"
#include "core/text.h"
#include "data/chat/chat_values.h"

namespace lockstep {
namespace {

constexpr std::string_view kTracerStart = "8642097531";
constexpr size_t kTracerDigits = 8;

struct TracedPart {
  enum class Kind : uint8_t { tool, content, call, reasoning };

  Kind kind;
  size_t message = 0;
  std::string key;  // of reasoning
};

class TracedChat {
 public:
  TracedChat(const AdaptedChat& chat, const TemplateTraits& traits) : variables(chat.variables) {
    if (const jinja::Value* tools = jinja::find_member(variables, "tools");
        tools != nullptr && tools->if_list() != nullptr)
      jinja::set_member(variables, "tools", with_traced_names(*tools, {TracedPart::Kind::tool}));
    for (size_t i = 0; i < chat.messages.size(); ++i) {
      const AdaptedMessage& message = chat.messages[i];
      jinja::Value value = chat.values[i];
      if (!is_blank_layout(message.content))
        value =
            with_member(value, "content",
                        traits.content(message.content + tracer({TracedPart::Kind::content, i})));
      if (const jinja::Value calls = value.member("tool_calls"); calls.is_defined())
        value =
            with_member(value, "tool_calls", with_traced_names(calls, {TracedPart::Kind::call, i}));
      for (const std::string& key : message.reasoning_keys) {
        // What is no text cannot be traced; it counts as dropped.
        const std::string number = tracer({TracedPart::Kind::reasoning, i, key});
        if (const jinja::Value text = value.member(key); text.if_string() != nullptr)
          value = with_member(value, key, text.string() + number);
      }
      values.push_back(std::move(value));
    }
  }

  // For each part, whether the text has it.
  std::vector<bool> shown_in(std::string_view text) const {
    std::vector<bool> shown(parts.size());
    for (size_t at = text.find(kTracerStart); at != text.npos;
         at = text.find(kTracerStart, at + 1)) {
      const std::string_view digits = text.substr(at + kTracerStart.size(), kTracerDigits);
      size_t index = parts.size();
      std::from_chars(digits.data(), digits.data() + digits.size(), index);
      if (index < parts.size()) shown[index] = true;
    }
    return shown;
  }

  jinja::Members variables;
  jinja::Items values;
  std::vector<TracedPart> parts;

 private:
  std::string tracer(TracedPart part) {
    parts.push_back(std::move(part));
    return fmt::format("{}{:0{}}", kTracerStart, parts.size() - 1, kTracerDigits);
  }

  jinja::Value with_traced_names(const jinja::Value& functions, const TracedPart& part) {
    jinja::Items traced = functions.items();
    for (jinja::Value& one : traced) {
      if (const jinja::Value name = function_of(one).member("name"); name.if_string() != nullptr) {
        one = with_function_member(one, "name", name.string() + tracer(part));
      } else {
        one = one.if_string() != nullptr ? one.string() + tracer(part)
                                         : with_function_member(one, "name", tracer(part));
      }
    }
    return traced;
  }
};

void report_dropped(const TracedPart& part, const AdaptedChat& chat, ChatNotices& remarks) {
  using enum TracedPart::Kind;
  constexpr std::string_view kRemedy =
      "set data.chat_template to a template that does, such as chatml";
  const std::string& role = chat.messages[part.message].role;
  const size_t number = part.message + 1;
  if (part.kind == tool) refuse("it does not lay out the \"tools\"; {}", kRemedy);
  if (part.kind == call)
    refuse("it does not lay out all \"tool_calls\" of message {}; {}", number, kRemedy);
  if (part.kind == reasoning)
    refuse("it does not lay out the reasoning in \"{:.40}\" of message {}; {}", printable(part.key),
           number, kRemedy);
  if (role == "system") {
    remarks.insert("the template leaves out a system message, in training and generation alike");
  } else if (chat.values[part.message].member("tool_calls").is_defined()) {
    remarks.insert(
        "the template leaves out the text of a reply that calls a tool, so only the call was "
        "learnt");
  } else {
    refuse("it does not lay out message {}, of the role \"{}\"; {}", number, role, kRemedy);
  }
}

}  // namespace

void check_coverage(const AdaptedChat& chat, const ChatProgram& program,
                    const TemplateTraits& traits, bool prompts, ChatNotices& remarks) {
  const TracedChat traced(chat, traits);
  ChatRenderer renderer(program, traced.variables, traced.values);
  // By the count of messages, and whether a generation prompt follows them.
  std::map<std::pair<size_t, bool>, std::vector<bool>> known;
  const auto is_shown = [&](size_t part, size_t count, bool in_prompt) {
    auto [place, is_new] = known.try_emplace({count, in_prompt});
    if (is_new) {
      // A template that checks names against a list of its own has read them.
      const auto laid_out = renderer.attempt(std::span(traced.values).first(count), in_prompt);
      place->second =
          laid_out ? traced.shown_in(laid_out->text) : std::vector(traced.parts.size(), true);
    }
    return place->second[part];
  };

  const size_t count = chat.messages.size();
  for (size_t index = 0; index < traced.parts.size(); ++index) {
    if (is_shown(index, count, prompts)) continue;
    // A template may show a part only while it is the last, or the last before the prompt.
    const TracedPart& part = traced.parts[index];
    const AdaptedMessage& message = chat.messages[part.message];
    const bool is_own = !prompts && message.is_learnt_reply && part.kind != TracedPart::Kind::tool;
    const bool is_said =
        part.kind == TracedPart::Kind::content || part.kind == TracedPart::Kind::reasoning;
    if (!is_own && is_said && message.role == "assistant") continue;
    const auto later = std::span(chat.messages).subspan(part.message);
    const size_t reply =
        prompts ? count
                : part.message + (std::ranges::find(later, true, &AdaptedMessage::is_learnt_reply) -
                                  later.begin());
    if (reply == count && !prompts) continue;
    if (!is_shown(index, is_own ? reply + 1 : reply, !is_own)) report_dropped(part, chat, remarks);
  }
}

}  // namespace lockstep
