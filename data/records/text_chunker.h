#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "data/formats/input.h"
#include "data/records/document_maker.h"

namespace lockstep {

// Cuts long texts where the tokens on either side do not depend on the cut, so that one document
// takes little memory and many threads. Each later part opens with some context, because a
// tokenizer may treat the start of a text specially.
class TextChunker {
 public:
  // With `joins` it passes on whole documents instead, for those who must judge them.
  TextChunker(const DocumentMaker& maker, const std::filesystem::path& file, bool joins,
              UseInput use)
      : maker_(maker), file_(file), joins_(joins), use_(std::move(use)) {}

  void add(Input input);

 private:
  // Places in the open text.
  struct Cut {
    size_t context;  // where the next part begins
    size_t at;
  };

  void pass_on_parts();
  std::vector<int32_t> ids_between(size_t first, size_t last) const;
  std::optional<Cut> find_cut_at_gap(size_t from) const;
  std::optional<Cut> find_cut_in_word(size_t start, size_t from) const;

  const DocumentMaker& maker_;
  const std::filesystem::path& file_;
  bool joins_;
  UseInput use_;
  Input open_;           // the rest of a document that has not ended
  size_t searched_ = 0;  // of its text, in vain
};

}  // namespace lockstep
