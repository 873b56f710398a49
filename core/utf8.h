#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

// The length of the well-formed UTF-8 character that starts `text`, or 0.
size_t utf8_length(std::string_view text);

// How many bytes at the start of `text` are well-formed UTF-8.
size_t valid_utf8_prefix(std::string_view text);
inline bool is_utf8(std::string_view text) { return valid_utf8_prefix(text) == text.size(); }

// A surrogate becomes three bytes that are not well-formed, for a later check to find.
void append_character(char32_t code, std::string& text);

// The rest take well-formed UTF-8.

constexpr bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

// The length of the character that starts with `lead`.
constexpr size_t character_length(char lead) {
  const auto byte = static_cast<uint8_t>(lead);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

// Of the character that the byte `at` belongs to.
constexpr size_t start_of_character(std::string_view text, size_t at) {
  while (at > 0 && continues_character(text[at])) --at;
  return at;
}

constexpr std::string_view first_character(std::string_view text) {
  return text.empty() ? text : text.substr(0, character_length(text[0]));
}

constexpr std::string_view last_character(std::string_view text) {
  return text.empty() ? text : text.substr(start_of_character(text, text.size() - 1));
}

constexpr char32_t code_of(std::string_view character) {
  const auto lead = static_cast<uint8_t>(character[0]);
  if (character.size() == 1) return lead;
  char32_t code = lead & (0x7FU >> character.size());
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3FU);
  return code;
}

// Longer text is cut between characters, and ends in "...".
std::string shortened(std::string_view text, size_t most_bytes);

}  // namespace lockstep
