#include "core/output.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

#include "core/text.h"

namespace lockstep {

std::string with_escaped_controls(std::string_view json) {
  std::string escaped;
  escaped.reserve(json.size());
  for (size_t at = 0; at < json.size(); ++at) {
    const bool is_c1 = json[at] == '\xC2' && at + 1 < json.size() && (json[at + 1] & 0xE0) == 0x80;
    if (is_c1) ++at;
    if (is_c1 || json[at] == '\x7F') {
      escaped += fmt::format("\\u{:04x}", static_cast<unsigned char>(json[at]));
    } else {
      escaped += json[at];
    }
  }
  return escaped;
}

void print_json(std::string_view json) { fmt::print("{}", with_escaped_controls(json)); }

void print_text(std::string_view text) {
  fmt::print("{}", isatty(STDOUT_FILENO) == 1 ? printable(text) : std::string(text));
}

void tell_user(std::string_view line) {
  static_cast<void>(std::fputs((printable(line) + '\n').c_str(), stderr));
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
  if (text.find_first_not_of(kPlain) == std::string_view::npos) return std::string(text);
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + '\'';
}

}  // namespace lockstep
