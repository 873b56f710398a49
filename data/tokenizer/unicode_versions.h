#pragma once

#include <string>
#include <string_view>
#include <vector>

// The tokenizers library matches patterns by Unicode 16 and normalizes by Unicode 9. PCRE2 and
// utf8proc have versions in between, and these tables make up the difference.
namespace lockstep {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// The members of a general category, such as "L" or "Nd", that Unicode 14 lacks.
std::vector<CodeRange> recent_members(std::string_view category);

// A pattern for one character that the library's Punctuation splits at: ASCII's symbols, and the
// punctuation of Unicode 8.
std::string punctuation_class();

// The small letter of a capital that Unicode 15 lacks; else `code`.
char32_t recent_lowercase(char32_t code);

// Whether normalization would touch `code`, but by Unicode 9 does not.
bool is_too_recent_to_normalize(char32_t code);

}  // namespace lockstep
