#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "data/chat/jinja_renderer.h"
#include "data/chat/rendered_chat.h"

namespace lockstep {

constexpr int64_t kMostTemplateBytes = 256 << 10;

// A parsed template, and what it is given for every chat.
struct ChatProgram {
  ChatProgram(const std::string& source, jinja::Members variables,
              const jinja::RenderOptions& options);

  jinja::Node root;
  jinja::Members common_variables;
  jinja::RenderOptions render_options;
  std::string added_prompt;  // for a template that has no generation prompt of its own
};

// Renders the parts of one chat, with a bound on the work for all of them together.
class ChatRenderer {
 public:
  // `variables` are the chat's own, with its tools; `messages` only set the bound.
  ChatRenderer(const ChatProgram& program, const jinja::Members& variables,
               std::span<const jinja::Value> messages);

  // As transformers' apply_chat_template does, without and with add_generation_prompt.
  RenderedChat whole(std::span<const jinja::Value> messages) { return render(messages, false); }
  RenderedChat prompt(std::span<const jinja::Value> messages) { return render(messages, true); }
  // Nothing if the template does not take these messages.
  std::optional<RenderedChat> attempt(std::span<const jinja::Value> messages, bool prompts);

 private:
  RenderedChat render(std::span<const jinja::Value> messages, bool prompts);

  const ChatProgram& program_;
  jinja::Members variables_;
  int64_t steps_left_;
};

}  // namespace lockstep
