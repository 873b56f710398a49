#include "data/cleaning/measures.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "core/utf8.h"

namespace lockstep {
namespace {

enum class CharacterClass : uint8_t { space, symbol, letter };

struct Character {
  int32_t lower;
  CharacterClass kind;
};

Character classify_character(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_space = (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP) ||
                        (code >= '\t' && code <= '\r');
  if (is_space) return {code, CharacterClass::space};
  // The letters, the marks and the numbers are neighbours.
  const bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
  return {utf8proc_tolower(code), is_letter ? CharacterClass::letter : CharacterClass::symbol};
}

template <typename Use>
void for_each_character(std::string_view text, const Use& use) {
  static const std::array<Character, 128> ascii = [] {
    std::array<Character, 128> table{};
    for (int32_t code = 0; code < 128; ++code) table.at(code) = classify_character(code);
    return table;
  }();
  const auto* at = reinterpret_cast<const uint8_t*>(text.data());
  for (const uint8_t* end = at + text.size(); at < end;) {
    if (*at < ascii.size()) {
      use(ascii[*at++]);
      continue;
    }
    int32_t code = 0;
    const auto length = utf8proc_iterate(at, end - at, &code);
    require(length > 0, "cleaning was given text that is not UTF-8");
    use(classify_character(code));
    at += length;
  }
}

// Thai and Lao, Myanmar, Khmer, kana, and the Han characters.
bool is_unspaced(int32_t code) {
  constexpr std::pair<int32_t, int32_t> kRanges[] = {
      {0x0E00, 0x0EFF}, {0x1000, 0x109F}, {0x1780, 0x17FF},  {0x3040, 0x30FF},
      {0x3400, 0x9FFF}, {0xF900, 0xFAFF}, {0x20000, 0x3FFFF}};
  return code >= kRanges[0].first && std::ranges::any_of(kRanges, [code](const auto& range) {
           return code >= range.first && code <= range.second;
         });
}

double share_of(size_t part, size_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

constexpr uint64_t kHashBase = 0x9E3779B97F4A7C15;

}  // namespace

int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !continues_character(byte); });
}

double symbol_share(std::string_view text) {
  size_t symbols = 0;
  size_t letters = 0;
  for_each_character(text, [&](const Character& character) {
    symbols += character.kind == CharacterClass::symbol ? 1 : 0;
    letters += character.kind == CharacterClass::letter ? 1 : 0;
  });
  return share_of(symbols, symbols + letters);
}

double repeated_line_share(std::string_view text) {
  constexpr std::string_view kMargin = " \t\r";
  std::unordered_set<std::string_view> seen;
  size_t repeated = 0;
  size_t all = 0;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line.remove_prefix(std::min(line.find_first_not_of(kMargin), line.size()));
    line = line.substr(0, line.find_last_not_of(kMargin) + 1);
    const auto characters = static_cast<size_t>(count_characters(line));
    all += characters;
    if (!seen.insert(line).second) repeated += characters;
  }
  return share_of(repeated, all);
}

std::vector<uint64_t> word_hashes(std::string_view text) {
  std::vector<uint64_t> words;
  uint64_t word = 0;
  const auto end_word = [&] {
    if (word != 0) words.push_back(mix64(std::exchange(word, 0)));
  };
  for_each_character(text, [&](const Character& character) {
    if (character.kind != CharacterClass::letter) return end_word();
    const bool stands_alone = is_unspaced(character.lower);
    if (stands_alone) end_word();
    word = (std::rotl(word, 5) ^ static_cast<uint64_t>(character.lower)) * kHashBase;
    if (stands_alone) end_word();
  });
  end_word();
  return words;
}

std::vector<uint64_t> token_hashes(std::span<const int32_t> tokens) {
  std::vector<uint64_t> words(tokens.size());
  std::ranges::transform(tokens, words.begin(),
                         [](int32_t id) { return mix64(~static_cast<uint64_t>(id)); });
  return words;
}

std::vector<uint64_t> phrase_hashes(std::span<const uint64_t> words, size_t length) {
  length = std::min(length, words.size());
  uint64_t weight_of_leaving = 1;
  for (size_t i = 0; i < length; ++i) weight_of_leaving *= kHashBase;
  std::vector<uint64_t> phrases;
  phrases.reserve(words.size());
  uint64_t rolling = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    rolling = rolling * kHashBase + words[i];
    if (i >= length) rolling -= words[i - length] * weight_of_leaving;
    if (i + 1 >= length) phrases.push_back(mix64(rolling));
  }
  return phrases;
}

double matched_share(std::span<const uint64_t> words, size_t length,
                     const std::function<bool(uint64_t)>& matches) {
  const std::vector<uint64_t> phrases = phrase_hashes(words, length);
  size_t matched = 0;
  size_t matched_up_to = 0;
  for (size_t first = 0; first < phrases.size(); ++first) {
    if (!matches(phrases[first])) continue;
    const size_t end = std::min(first + length, words.size());
    matched += end - std::max(first, matched_up_to);
    matched_up_to = end;
  }
  return share_of(matched, words.size());
}

double repeated_phrase_share(std::span<const uint64_t> words, size_t length) {
  // Open addressing, since this runs for every word of the corpus.
  std::vector<uint64_t> seen(std::bit_ceil(2 * words.size() + 1));
  const size_t mask = seen.size() - 1;
  return matched_share(words, length, [&](uint64_t phrase) {
    size_t slot = phrase & mask;
    while (seen[slot] != 0 && seen[slot] != phrase) slot = (slot + 1) & mask;
    return std::exchange(seen[slot], phrase) != 0;
  });
}

}  // namespace lockstep
