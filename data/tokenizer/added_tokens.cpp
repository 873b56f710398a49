#include "data/tokenizer/added_tokens.h"

#include "core/utf8.h"
#include "data/tokenizer/unicode.h"

namespace lockstep {
namespace {

uint64_t trie_edge(uint64_t node, char byte) { return node << 8 | static_cast<uint8_t>(byte); }

bool is_word_character(std::string_view character) {
  static const Pattern word = Pattern::regex('[' + std::string(kWordMembers) + ']');
  return word.find(character).has_value();
}

}  // namespace

bool TokenMatch::stands_apart(std::string_view text) const {
  return !token->single_word || !(is_word_character(last_character(text.substr(0, span.begin))) ||
                                  is_word_character(first_character(text.substr(span.end))));
}

TextSpan TokenMatch::with_spaces(std::string_view text, size_t floor) const {
  TextSpan wide = span;
  while (token->lstrip && wide.begin > floor) {
    const std::string_view before = last_character(text.substr(0, wide.begin));
    if (!is_white_space(code_of(before))) break;
    wide.begin -= before.size();
  }
  // Up to the floor there is only what an earlier token took.
  if (token->rstrip && wide.end < floor) wide.end = floor;
  while (token->rstrip && wide.end < text.size()) {
    const std::string_view after = first_character(text.substr(wide.end));
    if (!is_white_space(code_of(after))) break;
    wide.end += after.size();
  }
  return wide;
}

void TokenFinder::add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(spelling[0]));
  uint64_t node = 0;
  for (const char byte : spelling)
    node = children_.try_emplace(trie_edge(node, byte), children_.size() + 1).first->second;
  tokens_.insert_or_assign(node, token);
}

std::optional<TokenMatch> TokenFinder::find(std::string_view text, size_t from) const {
  if (empty()) return std::nullopt;
  for (size_t begin = from; begin < text.size(); ++begin) {
    if (!first_bytes_[static_cast<uint8_t>(text[begin])]) continue;
    std::optional<TokenMatch> longest;
    uint64_t node = 0;
    for (size_t at = begin; at < text.size(); ++at) {
      const auto child = children_.find(trie_edge(node, text[at]));
      if (child == children_.end()) break;
      node = child->second;
      if (const auto token = tokens_.find(node); token != tokens_.end())
        longest = TokenMatch{{begin, at + 1}, &token->second};
    }
    if (longest) return longest;
  }
  return std::nullopt;
}

}  // namespace lockstep
