#pragma once

#include <optional>
#include <string>
#include <string_view>

// All of these take well-formed UTF-8.
namespace lockstep {

// Unicode's White_Space.
bool is_white_space(char32_t code);

// By default, form C.
struct NormalForm {
  bool composes = true;
  bool compatible = false;  // the forms with a K
};
std::string normalize_unicode(std::string_view text, NormalForm form = {});

// Character by character, as the tokenizers library does.
std::string to_lowercase(std::string_view text);

// Byte-level vocabularies write each byte as a printable character.
std::string in_byte_alphabet(std::string_view bytes);
// Nothing if `token` has a character that stands for no byte.
std::optional<std::string> from_byte_alphabet(std::string_view token);

}  // namespace lockstep
