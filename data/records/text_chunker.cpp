#include "data/records/text_chunker.h"

#include <algorithm>
#include <bit>
#include <span>
#include <string_view>

#include "core/utf8.h"

namespace lockstep {
namespace {

// Far more than any token, or than any rule of a tokenizer looks around itself.
constexpr size_t kContextBytes = 1024;
constexpr size_t kMostCutsTried = 16;

bool is_gap(char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; }

bool ids_begin_with(std::span<const int32_t> ids, std::span<const int32_t> start) {
  return start.size() <= ids.size() && std::ranges::equal(ids.first(start.size()), start);
}

bool ids_end_with(std::span<const int32_t> ids, std::span<const int32_t> end) {
  return end.size() <= ids.size() && std::ranges::equal(ids.last(end.size()), end);
}

}  // namespace

std::vector<int32_t> TextChunker::ids_between(size_t first, size_t last) const {
  std::vector<int32_t> ids;
  maker_.tokenizer({file_, open_.line})
      .encode(std::string_view(open_.text).substr(first, last - first), ids, maker_.special_text());
  return ids;
}

// Tries the edges of words, and takes one if the ids before it stay the same whatever follows.
std::optional<TextChunker::Cut> TextChunker::find_cut_at_gap(size_t from) const {
  const std::string_view text = open_.text;
  const size_t end = std::min(from + kPartBytes, text.size() - kContextBytes - 1);
  size_t tried = 0;
  for (size_t cut = from; cut < end && tried < kMostCutsTried; ++cut) {
    if (is_gap(text[cut - 1]) == is_gap(text[cut])) continue;
    ++tried;
    const size_t first = start_of_character(text, cut - kContextBytes);
    const size_t last = start_of_character(text, cut + kContextBytes);
    if (ids_begin_with(ids_between(first, last), ids_between(first, cut))) return Cut{first, cut};
  }
  return std::nullopt;
}

// Inside a word, such as a run of digits or of one letter, the tokens may depend on how far back it
// began. So the context must lead to the very ids that the text has when it is read from `start`.
std::optional<TextChunker::Cut> TextChunker::find_cut_in_word(size_t start, size_t from) const {
  const std::string_view text = open_.text;
  const auto starts_character = [&](size_t at) { return start_of_character(text, at) == at; };
  const size_t last = start_of_character(text, from + 2 * kContextBytes);
  const std::vector<int32_t> right = ids_between(start, last);
  for (size_t first = from - 2 * kContextBytes; first < from - kContextBytes; ++first) {
    if (!starts_character(first)) continue;
    const std::vector<int32_t> around = ids_between(first, last);
    if (!ids_end_with(right, std::span(around).last(around.size() / 4))) continue;
    size_t cut = from;
    std::vector<int32_t> before;
    do {
      if (++cut == from + kContextBytes) return std::nullopt;
      if (starts_character(cut)) before = ids_between(first, cut);
    } while (!starts_character(cut) || !ids_begin_with(around, before));
    // The last tokens of this part must also be those that were read from `start`.
    const auto near_cut = std::span(around).subspan(before.size() * 3 / 4);
    if (ids_end_with(right, near_cut)) return Cut{first, cut};
  }
  return std::nullopt;
}

void TextChunker::pass_on_parts() {
  size_t start = 0;
  while (searched_ + 2 * kPartBytes < open_.text.size()) {
    searched_ += kPartBytes;
    std::optional<Cut> cut = find_cut_at_gap(searched_);
    // It reads all from `start`, so it is tried ever more seldom while it fails.
    if (!cut && std::has_single_bit((searched_ - start) / kPartBytes)) {
      cut = find_cut_in_word(start, searched_);
    }
    if (!cut) continue;
    use_({.kind = Input::Kind::text,
          .line = open_.line,
          .text = open_.text.substr(start, cut->at - start),
          .ends_document = false,
          .bytes_read = open_.bytes_read,
          .context_bytes = open_.context_bytes});
    searched_ = cut->at;
    start = cut->context;
    open_.context_bytes = cut->at - start;
  }
  open_.text.erase(0, start);
  searched_ -= start;
}

void TextChunker::add(Input input) {
  const bool is_text = input.kind == Input::Kind::text;
  if (!is_text && !joins_) return use_(std::move(input));
  if (open_.ends_document) {
    open_ = std::move(input);
    searched_ = 0;
  } else {
    open_.text += input.text;
    open_.ids.insert(open_.ids.end(), input.ids.begin(), input.ids.end());
    open_.ends_document = input.ends_document;
    open_.bytes_read = input.bytes_read;
  }
  if (!joins_) pass_on_parts();
  if (open_.ends_document) use_(std::exchange(open_, {}));
}

}  // namespace lockstep
