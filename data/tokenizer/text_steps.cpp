#include "data/tokenizer/text_steps.h"

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"
#include "data/tokenizer/unicode.h"

namespace lockstep {
namespace {

constexpr size_t kMostNormalizedBytes = size_t{1} << 30;

std::string replaced(const Replace& step, std::string_view text) {
  std::string result;
  size_t done = 0;
  while (const auto match = step.pattern.find(text, done)) {
    result.append(text.substr(done, match->begin - done)).append(step.replacement);
    done = match->end;
    if (result.size() > kMostNormalizedBytes)
      refuse("the tokenizer swells this text past {}", format_bytes(kMostNormalizedBytes));
  }
  return result.append(text.substr(done));
}

std::string stripped_text(Strip step, std::string_view text, TextPlace place) {
  step.left &= place != TextPlace::continued;
  while (step.left && !text.empty() && is_white_space(code_of(first_character(text))))
    text.remove_prefix(first_character(text).size());
  while (step.right && !text.empty() && is_white_space(code_of(last_character(text))))
    text.remove_suffix(last_character(text).size());
  return std::string(text);
}

// Gives `use` the ends of each word. Text is a row of delimiters and of what lies between them.
template <typename Use>
void split_into_words(const SplitStep& step, std::string_view text, const Use& use) {
  using enum SplitStep::Behavior;
  size_t word_start = 0;
  bool after_delimiter = false;
  const auto pass = [&](size_t begin, size_t end, bool matched) {
    if (begin == end) return;
    const bool is_delimiter = matched != step.invert;
    if (step.behavior == removed) {
      if (!is_delimiter) use(begin, end);
      word_start = end;
      return;
    }
    const bool joins = (step.behavior == with_previous && is_delimiter && !after_delimiter) ||
                       (step.behavior == with_next && !is_delimiter && after_delimiter) ||
                       (step.behavior == contiguous && is_delimiter == after_delimiter);
    if (!joins && begin > word_start) {
      use(word_start, begin);
      word_start = begin;
    }
    after_delimiter = is_delimiter;
  };
  size_t done = 0;
  while (const auto match = step.pattern.find(text, done)) {
    pass(done, match->begin, false);
    pass(match->begin, match->end, true);
    done = match->end;
  }
  pass(done, text.size(), false);
  if (step.behavior != removed) use(word_start, text.size());
}

}  // namespace

std::string normalized(std::span<const NormalizerStep> steps, std::string_view text,
                       TextPlace place) {
  std::string result(text);
  for (const NormalizerStep& step : steps) {
    if (const auto* prepend = std::get_if<Prepend>(&step)) {
      if (!result.empty() && place != TextPlace::continued) result.insert(0, prepend->prefix);
    } else if (const auto* replace = std::get_if<Replace>(&step)) {
      result = replaced(*replace, result);
    } else if (const auto* strip = std::get_if<Strip>(&step)) {
      result = stripped_text(*strip, result, place);
    } else if (const auto* normalize = std::get_if<Normalize>(&step)) {
      result = normalize_unicode(result, normalize->form);
    } else {
      result = to_lowercase(result);
    }
  }
  return result;
}

void for_each_word(std::span<const WordStep> steps, std::string_view text, TextPlace place,
                   const UseWord& use) {
  if (text.empty()) return;
  if (steps.empty()) return use(text);
  const std::span<const WordStep> rest = steps.subspan(1);
  if (const auto* split = std::get_if<SplitStep>(steps.data())) {
    split_into_words(*split, text, [&](size_t begin, size_t end) {
      for_each_word(rest, text.substr(begin, end - begin), begin == 0 ? place : TextPlace::later,
                    use);
    });
  } else if (const auto* leading = std::get_if<LeadingSpace>(steps.data())) {
    const bool wanted =
        place == TextPlace::first || (place == TextPlace::later && !leading->only_first);
    if (!wanted || text.starts_with(leading->space)) return for_each_word(rest, text, place, use);
    for_each_word(rest, leading->space + std::string(text), place, use);
  } else if (const auto* replace = std::get_if<Replace>(steps.data())) {
    for_each_word(rest, replaced(*replace, text), place, use);
  } else {
    for_each_word(rest, in_byte_alphabet(text), place, use);
  }
}

}  // namespace lockstep
