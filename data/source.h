#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/no_target.h"

namespace lockstep {

struct Origin {
  std::filesystem::path file;
  int64_t line = 0;
};

// The documents of one entry of data.train or data.valid, whole and in file order, so that nothing
// here depends on the row length. They lie in flat arrays, and are read only through spans.
class Source {
 public:
  explicit Source(std::string path) : path_(std::move(path)) {}

  void begin_file(const std::filesystem::path& file);
  // `labels` is empty or aligned with `tokens`, which is not empty.
  void add(int64_t line, std::span<const int32_t> tokens, std::span<const int32_t> labels);

  void mark_text() { has_text_ = true; }

  // Whether the tokenizer made any of the documents.
  bool has_text() const { return has_text_; }
  const std::string& path() const { return path_; }
  // Of the documents' tokens and labels, not of where they came from. Checkpoints store it.
  std::string hash() const;
  int64_t documents() const { return std::ssize(lines_); }
  int64_t length(int64_t document) const { return offsets_[document + 1] - offsets_[document]; }
  std::span<const int32_t> tokens(int64_t document) const;
  // The targets of `count` inputs from `offset` on; one fewer if they end the document.
  std::span<const int32_t> targets(int64_t document, int64_t offset, int64_t count) const;
  int64_t count_targets(int64_t document, int64_t offset, int64_t count) const;
  Origin origin(int64_t document) const;

 private:
  std::string path_;
  uint64_t hash_ = 0;
  bool has_text_ = false;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> labels_;      // empty unless some document has labels
  std::vector<int64_t> offsets_{0};  // where each document begins, then the end
  std::vector<int64_t> lines_;
  std::vector<std::filesystem::path> files_;
  std::vector<int64_t> first_documents_;  // of each file
};

using Corpus = std::vector<Source>;

}  // namespace lockstep
