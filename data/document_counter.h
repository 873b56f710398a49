#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/text_file.h"
#include "data/source.h"

namespace lockstep {

// "1 document", "2 documents"
inline std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// Counts the documents that something happened to, and remembers the first.
class DocumentCounter {
 public:
  DocumentCounter() = default;
  DocumentCounter(int64_t count, Origin first) : count_(count), first_(std::move(first)) {}

  void add(const Source& source, int64_t document) {
    if (count_++ == 0) first_ = source.origin(document);
  }
  int64_t count() const { return count_; }
  // "3 documents (the first at a.jsonl:7)"
  std::string describe(std::string_view noun) const {
    return fmt::format("{} ({}at {})", counted(count_, noun), count_ == 1 ? "" : "the first ",
                       file_and_line(first_.file, first_.line));
  }

 private:
  int64_t count_ = 0;
  Origin first_;
};

}  // namespace lockstep
