#include "data/tokenizer/pipeline.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "core/integers.h"
#include "core/utf8.h"
#include "data/tokenizer/unicode.h"

namespace lockstep {
namespace {

std::span<const size_t> offsets_within(std::span<const size_t> offsets, TextSpan span) {
  return {std::ranges::lower_bound(offsets, span.begin),
          std::ranges::lower_bound(offsets, span.end)};
}

// Gives the added tokens of `text` to one function, and the stretches between them to the other.
template <typename UseToken, typename UseStretch>
void cut_at_tokens(const TokenFinder& finder, std::string_view text, const EncodeOptions& options,
                   const UseToken& use_token, const UseStretch& use_stretch) {
  size_t done = 0;
  const auto finish_stretch = [&](size_t end) {
    if (done < end) use_stretch(TextSpan{done, end}, done == 0 ? options.place : TextPlace::later);
  };
  for (auto match = finder.find(text, 0); match; match = finder.find(text, match->span.end)) {
    const bool is_guarded = !offsets_within(options.guarded, match->span).empty();
    const bool stays_text = match->token->special
                                ? is_guarded || options.special == SpecialText::stays_text
                                : is_guarded && options.guards_any_token;
    if (stays_text || !match->stands_apart(text)) continue;
    const TextSpan span = match->with_spaces(text, done);
    finish_stretch(span.begin);
    use_token(match->token->id, span);
    done = span.end;
  }
  finish_stretch(text.size());
}

std::optional<char> spelt_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

Pipeline::Pipeline(PipelineDefinition definition)
    : definition_(std::move(definition)), bpe_(std::move(definition_.model)) {
  for (const auto& [token, id] : bpe_.vocab()) {
    if (id >= size()) tokens_.resize(static_cast<size_t>(id) + 1);
    tokens_[id].token = token;
  }
  add_tokens();
  for (const std::optional<int32_t> id : {first_id(), last_id()}) {
    if (id && !token_of(*id)) refuse("the post_processor adds the id {}, which is no token", *id);
  }
}

// As in the library, the ids written beside added tokens do not count: new ones follow the
// vocabulary.
void Pipeline::add_tokens() {
  auto next_id = narrow<int32_t>(bpe_.vocab().size());
  for (AddedToken& token : definition_.added_tokens) {
    if (token.content.empty()) continue;
    token.id = id_of(token.content).value_or(next_id);
    next_id = std::max(next_id, token.id + 1);
    added_ids_[token.content] = token.id;
    if (token.id >= size()) tokens_.resize(static_cast<size_t>(token.id) + 1);
    tokens_[token.id] = {token.content, &token};
    if (token.special) special_.add(token.content, token);
    if (token.normalized) {
      after_normalizing_.add(normalized(definition_.normalizer, token.content, TextPlace::first),
                             token);
    } else {
      before_normalizing_.add(token.content, token);
    }
  }
}

void Pipeline::encode(std::string_view text, const EncodeOptions& options,
                      std::vector<int32_t>& ids, std::vector<Anchor>* anchors) const {
  if (!is_utf8(text)) refuse("the text is not UTF-8");
  const auto anchor_at = [&](size_t offset) {
    if (anchors != nullptr) anchors->push_back({offset, ids.size()});
  };
  const auto use_token = [&](int32_t id, TextSpan span) {
    anchor_at(span.begin);
    ids.push_back(id);
  };
  cut_at_tokens(before_normalizing_, text, options, use_token, [&](TextSpan span, TextPlace place) {
    anchor_at(span.begin);
    std::vector<size_t> guarded;
    for (const size_t offset : offsets_within(options.guarded, span))
      guarded.push_back(offset - span.begin);
    encode_stretch(text.substr(span.begin, span.end - span.begin),
                   {options.special, place, guarded, options.guards_any_token}, ids);
  });
}

std::vector<size_t> Pipeline::normalized_offsets(std::string_view text,
                                                 const EncodeOptions& options) const {
  std::vector<size_t> offsets;
  size_t done = 0;
  for (const size_t offset : options.guarded) {
    const std::string part = normalized(definition_.normalizer, text.substr(done, offset - done),
                                        done == 0 ? options.place : TextPlace::continued);
    offsets.push_back((offsets.empty() ? 0 : offsets.back()) + part.size());
    done = offset;
  }
  return offsets;
}

void Pipeline::encode_stretch(std::string_view text, const EncodeOptions& options,
                              std::vector<int32_t>& ids) const {
  const std::vector<size_t> guarded = normalized_offsets(text, options);
  std::string rewritten;
  if (!definition_.normalizer.empty()) {
    rewritten = normalized(definition_.normalizer, text, options.place);
    text = rewritten;
  }
  const UseWord use_word = [&](std::string_view word) { bpe_.encode(word, ids); };
  cut_at_tokens(
      after_normalizing_, text, {options.special, options.place, guarded, options.guards_any_token},
      [&](int32_t id, TextSpan) { ids.push_back(id); },
      [&](TextSpan span, TextPlace place) {
        for_each_word(definition_.pre_tokenizer, text.substr(span.begin, span.end - span.begin),
                      place, use_word);
      });
}

std::optional<int32_t> Pipeline::id_of(std::string_view token) const {
  const auto added = added_ids_.find(token);
  return added == added_ids_.end() ? bpe_.id_of(token) : added->second;
}

std::optional<std::string_view> Pipeline::token_of(int32_t id) const {
  return id >= 0 && id < size() ? tokens_[id].token : std::nullopt;
}

bool Pipeline::is_special(int32_t id) const { return is_added(id) && tokens_[id].added->special; }

std::optional<std::string> Pipeline::spelling(int32_t id) const {
  const std::optional<std::string_view> token = token_of(id);
  if (!token) return std::nullopt;
  const Decoding& decoding = definition_.decoding;
  if (const auto byte = spelt_byte(*token); byte && decoding.spelt_bytes)
    return std::string(1, *byte);
  const AddedToken* added = tokens_[id].added;
  std::string text = added != nullptr && added->normalized
                         ? normalized(definition_.normalizer, *token, TextPlace::first)
                         : std::string(*token);
  if (!decoding.replacements.empty())
    text = normalized(decoding.replacements, text, TextPlace::later);
  if (!decoding.byte_alphabet || (added != nullptr && !bpe_.id_of(*token))) return text;
  return from_byte_alphabet(text).value_or(text);
}

}  // namespace lockstep
