#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/pipeline.h"

namespace lockstep {

// What a template made of a conversation.
struct RenderedChat {
  RenderedChat() = default;
  // Takes the guards and the marks of generation blocks out of the renderer's text.
  explicit RenderedChat(std::string_view rendered);

  // Keeps the first `size` bytes.
  void cut(size_t size);
  // Adds `other` from its byte `from` on.
  void append(const RenderedChat& other, size_t from);

  std::string text;
  std::vector<size_t> guards;       // where a message spells a marker, in ascending order
  std::vector<TextSpan> generated;  // by {% generation %}, likewise
};

// ASCII's white space, which is what templates lay out with.
constexpr std::string_view kLayoutSpace = " \t\n\r";

bool is_blank_layout(std::string_view text);
std::string_view without_end_space(std::string_view text);
std::string_view without_start_space(std::string_view text);
size_t common_start(std::string_view one, std::string_view other);

}  // namespace lockstep
