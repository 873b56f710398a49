#include "data/chat/chat_program.h"

#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace lockstep {

ChatProgram::ChatProgram(const std::string& source, jinja::Members variables,
                         const jinja::RenderOptions& options)
    : common_variables(std::move(variables)), render_options(options) {
  if (std::ssize(source) > kMostTemplateBytes)
    refuse("it is longer than {}", format_bytes(kMostTemplateBytes));
  if (!is_utf8(source)) refuse("it is not UTF-8");
  root = jinja::parse(source);
}

ChatRenderer::ChatRenderer(const ChatProgram& program, const jinja::Members& variables,
                           std::span<const jinja::Value> messages)
    : program_(program), variables_(program.common_variables) {
  for (const auto& [name, value] : variables) jinja::set_member(variables_, name, value);
  int64_t weight = 0;
  for (const jinja::Value& message : messages) weight += message.weight();
  for (const auto& variable : variables_) weight += variable.second.weight();
  // The conversation is rendered for each reply, and some templates go through all of it for each
  // message.
  steps_left_ = (std::ssize(messages) + 16) * (2 * weight + 65536);
}

RenderedChat ChatRenderer::render(std::span<const jinja::Value> messages, bool prompts) {
  jinja::Members variables = {{"messages", jinja::Items(messages.begin(), messages.end())},
                              {"add_generation_prompt", prompts}};
  variables.insert(variables.end(), variables_.begin(), variables_.end());
  std::string text =
      jinja::render(program_.root, std::move(variables), steps_left_, program_.render_options);
  if (prompts) text += program_.added_prompt;
  return RenderedChat(text);
}

std::optional<RenderedChat> ChatRenderer::attempt(std::span<const jinja::Value> messages,
                                                  bool prompts) {
  try {
    return render(messages, prompts);
  } catch (const InputError&) {
    if (steps_left_ < 0) throw;
    return std::nullopt;
  }
}

}  // namespace lockstep
