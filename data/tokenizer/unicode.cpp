#include "data/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/error.h"
#include "core/utf8.h"
#include "data/tokenizer/unicode_versions.h"

namespace lockstep {
namespace {

// Nothing before the combining accents changes in form C, or joins what precedes it.
constexpr char32_t kFirstCombining = 0x300;
constexpr char32_t kFirstDecomposing = 0xA0;
constexpr int kLongestDecomposition = 18;
constexpr char32_t kAlphabetEnd = 0x144;

struct ByteAlphabet {
  std::array<char32_t, 256> code{};
  std::array<int, kAlphabetEnd> byte{};
};

constexpr ByteAlphabet kByteAlphabet = [] {
  ByteAlphabet alphabet;
  alphabet.byte.fill(-1);
  char32_t spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.code[byte] = visible ? static_cast<char32_t>(byte) : spare++;
    alphabet.byte[alphabet.code[byte]] = byte;
  }
  return alphabet;
}();

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

void append_decomposition(char32_t code, NormalForm form, std::vector<int32_t>& codes) {
  std::array<int32_t, kLongestDecomposition> parts{};
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | (form.compatible ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(),
                                             kLongestDecomposition, options, nullptr);
  require(count >= 0 && count <= kLongestDecomposition, "cannot decompose U+{:X}", uint32_t{code});
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering of marks takes quadratic time, and its composition swallows U+11A7.
void append_composition(std::vector<int32_t>& codes, NormalForm form, std::string& text) {
  constexpr int32_t kBeforeHangulFinals = 0x11A7;
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::ranges::find(marks, codes.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == codes.end() ? end : end + 1;
  }
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find(run + 1, codes.end(), kBeforeHangulFinals);
    const auto count =
        !form.composes ? end - run
                       : utf8proc_normalize_utf32(
                             &*run, end - run,
                             static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    require(count >= 0, "cannot normalize text: {}", utf8proc_errmsg(count));
    std::for_each(run, run + count, [&](int32_t code) { append_character(code, text); });
    run = end;
  }
  codes.clear();
}

}  // namespace

bool is_white_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string to_lowercase(std::string_view text) {
  std::string result;
  for (; !text.empty(); text.remove_prefix(first_character(text).size())) {
    const char32_t code = code_of(first_character(text));
    append_character(utf8proc_tolower(static_cast<int32_t>(recent_lowercase(code))), result);
    // The one capital that becomes two characters.
    if (code == U'İ') append_character(0x307, result);
  }
  return result;
}

std::string normalize_unicode(std::string_view text, NormalForm form) {
  const char32_t first_changed =
      form.composes && !form.compatible ? kFirstCombining : kFirstDecomposing;
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> pending;
  std::string_view base;  // a settled character, unless a mark follows it
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    text.remove_prefix(character.size());
    const char32_t code = code_of(character);
    if (code < first_changed || is_too_recent_to_normalize(code)) {
      if (!pending.empty()) append_composition(pending, form, result);
      result += character;
      base = code < first_changed ? character : std::string_view();
      continue;
    }
    if (!base.empty()) {
      result.resize(result.size() - base.size());
      append_decomposition(code_of(base), form, pending);
      base = {};
    }
    append_decomposition(code, form, pending);
  }
  append_composition(pending, form, result);
  return result;
}

std::string in_byte_alphabet(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes)
    append_character(kByteAlphabet.code[static_cast<uint8_t>(byte)], token);
  return token;
}

std::optional<std::string> from_byte_alphabet(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const std::string_view character = first_character(token);
    const char32_t code = code_of(character);
    if (code >= kAlphabetEnd || kByteAlphabet.byte[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteAlphabet.byte[code]);
    token.remove_prefix(character.size());
  }
  return bytes;
}

}  // namespace lockstep
