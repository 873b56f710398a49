#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "core/file.h"

namespace lockstep {

// Reads text as people save it: UTF-8 with or without a byte-order mark, or UTF-16 of either byte
// order with one; lines that end in LF, CRLF or CR, the last perhaps in nothing. Anything else is
// refused with the file and the line.
class LineReader {
 public:
  // Refuses a line longer than `line_limit` bytes of UTF-8.
  LineReader(const std::filesystem::path& path, int64_t line_limit);

  // The next line as UTF-8 without its ending, valid until the next call.
  std::optional<std::string_view> next();
  // Of the line last returned, from 1.
  int64_t line_number() const { return line_number_; }
  // Whether that line had an ending, as all but the file's last do.
  bool line_was_ended() const { return line_was_ended_; }
  const std::filesystem::path& path() const { return file_.path(); }

 private:
  enum class Encoding : uint8_t { utf8, utf16_little, utf16_big };

  bool read_raw();
  bool refill();
  void decode_utf16();
  void check_line() const;

  File file_;
  int64_t line_limit_;
  Encoding encoding_ = Encoding::utf8;
  std::string raw_;    // read but not decoded
  std::string block_;  // decoded; what lies before `used_` has been returned
  size_t used_ = 0;
  std::string line_;
  int64_t line_number_ = 0;
  bool line_was_ended_ = false;
  bool after_carriage_return_ = false;
};

// The whole file as UTF-8, every line ending in LF. Refuses more than `limit` bytes of text.
std::string read_text_file(const std::filesystem::path& path, int64_t limit);

// "corpus/a.txt:12", safe to print.
std::string file_and_line(const std::filesystem::path& path, int64_t line);

}  // namespace lockstep
