#include "data/source.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>

namespace lockstep {

static_assert(std::endian::native == std::endian::little, "stored hashes are of little-endian ids");

void Source::begin_file(const std::filesystem::path& file) {
  files_.push_back(file);
  first_documents_.push_back(documents());
}

void Source::add(int64_t line, std::span<const int32_t> tokens, std::span<const int32_t> labels) {
  if (!labels.empty() && labels_.empty()) labels_ = tokens_;
  if (!labels.empty() || !labels_.empty()) {
    const auto own = labels.empty() ? tokens : labels;
    labels_.insert(labels_.end(), own.begin(), own.end());
  }
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  offsets_.push_back(std::ssize(tokens_));
  lines_.push_back(line);

  hash_ = XXH3_64bits_withSeed(tokens.data(), tokens.size_bytes(), hash_);
  // The seed is inverted so that labels do not hash like one more document.
  if (!labels.empty()) hash_ = XXH3_64bits_withSeed(labels.data(), labels.size_bytes(), ~hash_);
}

std::string Source::hash() const { return fmt::format("{:016x}", hash_); }

std::span<const int32_t> Source::tokens(int64_t document) const {
  return std::span(tokens_).subspan(offsets_[document], length(document));
}

std::span<const int32_t> Source::targets(int64_t document, int64_t offset, int64_t count) const {
  const std::span<const int32_t> labels = labels_.empty() ? tokens_ : labels_;
  return labels.subspan(offsets_[document] + offset + 1,
                        std::min(count, length(document) - offset - 1));
}

int64_t Source::count_targets(int64_t document, int64_t offset, int64_t count) const {
  const auto all = targets(document, offset, count);
  return std::ssize(all) - (labels_.empty() ? 0 : std::ranges::count(all, kNoTarget));
}

Origin Source::origin(int64_t document) const {
  const auto after = std::ranges::upper_bound(first_documents_, document);
  return {files_[after - first_documents_.begin() - 1], lines_[document]};
}

}  // namespace lockstep
