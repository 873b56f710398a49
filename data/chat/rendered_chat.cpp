#include "data/chat/rendered_chat.h"

#include <algorithm>

#include "core/utf8.h"
#include "data/chat/jinja_renderer.h"

namespace lockstep {

RenderedChat::RenderedChat(std::string_view rendered) {
  text.reserve(rendered.size());
  int open_blocks = 0;
  for (const char byte : rendered) {
    if (byte == jinja::kGuard) {
      guards.push_back(text.size());
    } else if (byte == jinja::kGenerationBegins) {
      if (open_blocks++ == 0) generated.push_back({text.size(), text.size()});
    } else if (byte == jinja::kGenerationEnds) {
      if (open_blocks == 1) generated.back().end = text.size();
      if (open_blocks > 0) --open_blocks;
    } else {
      text += byte;
    }
  }
}

void RenderedChat::cut(size_t size) {
  text.resize(size);
  std::erase_if(guards, [&](size_t at) { return at >= size; });
  std::erase_if(generated, [&](TextSpan span) { return span.begin >= size; });
  if (!generated.empty()) generated.back().end = std::min(generated.back().end, size);
}

void RenderedChat::append(const RenderedChat& other, size_t from) {
  const auto moved = [&](size_t at) { return text.size() + std::max(at, from) - from; };
  for (const size_t at : other.guards) {
    if (at >= from) guards.push_back(moved(at));
  }
  for (const TextSpan span : other.generated) {
    if (span.end > from) generated.push_back({moved(span.begin), moved(span.end)});
  }
  text.append(other.text, from);
}

bool is_blank_layout(std::string_view text) { return without_start_space(text).empty(); }

std::string_view without_end_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kLayoutSpace) + 1);
}

std::string_view without_start_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kLayoutSpace), text.size()));
}

size_t common_start(std::string_view one, std::string_view other) {
  const size_t bytes = std::ranges::mismatch(one, other).in1 - one.begin();
  return bytes == one.size() ? bytes : start_of_character(one, bytes);
}

}  // namespace lockstep
