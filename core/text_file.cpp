#include "core/text_file.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlockBytes = 1 << 16;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

void refuse_known_formats(const std::filesystem::path& path, std::string_view start) {
  constexpr std::pair<std::string_view, std::string_view> formats[] = {
      {"\x1F\x8B", "compressed with gzip; unpack it first (gzip -dk)"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first (zstd -d)"},
      {"\xFD\x37zXZ", "compressed with xz; unpack it first (xz -dk)"},
      {"BZh91AY&SY", "compressed with bzip2; unpack it first (bzip2 -dk)"},
      {"PK\x03\x04", "a zip archive or an office document, not text"},
      {"PAR1\x15", "a Parquet file, not text"},
      {"%PDF-", "a PDF file, not text"},
      {"\xFF\xFE\0\0"sv, "UTF-32; save it as UTF-8"},
      {"\0\0\xFE\xFF"sv, "UTF-32; save it as UTF-8"},
  };
  for (const auto& [magic, what] : formats) {
    if (start.starts_with(magic)) refuse("{} is {}", printable(path.string()), what);
  }
}

// A lone surrogate becomes three bytes that are not UTF-8, so its line is refused in its turn.
void append_utf8(uint32_t code, std::string& text) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr uint32_t leads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(leads[tail] | code >> 6 * tail);
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

}  // namespace

LineReader::LineReader(const std::filesystem::path& path, int64_t line_limit)
    : file_(File::open(path)), line_limit_(line_limit) {
  read_raw();
  refuse_known_formats(path, raw_);
  if (raw_.starts_with("\xFF\xFE")) encoding_ = Encoding::utf16_little;
  if (raw_.starts_with("\xFE\xFF")) encoding_ = Encoding::utf16_big;
}

bool LineReader::read_raw() {
  const size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  const int64_t count = file_.read(std::as_writable_bytes(std::span(raw_)).subspan(kept));
  raw_.resize(kept + count);
  return count > 0;
}

bool LineReader::refill() {
  const bool more = read_raw();
  block_.clear();
  used_ = 0;
  if (encoding_ == Encoding::utf8) {
    std::swap(block_, raw_);
    return !block_.empty();
  }
  decode_utf16();
  if (!more && block_.empty() && !raw_.empty()) {
    refuse("{}: the file ends in the middle of a UTF-16 character",
           file_and_line(path(), line_number_ + 1));
  }
  return more || !block_.empty();
}

// Leaves an unfinished character in `raw_`.
void LineReader::decode_utf16() {
  const size_t high_byte = encoding_ == Encoding::utf16_little ? 1 : 0;
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(raw_[at + high_byte]) << 8 |
           static_cast<uint8_t>(raw_[at + 1 - high_byte]);
  };
  size_t at = 0;
  for (; at + 2 <= raw_.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800) {
      if (at + 4 > raw_.size()) break;
      if ((unit(at + 2) & 0xFC00) == 0xDC00) {
        at += 2;
        code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
      }
    }
    append_utf8(code, block_);
  }
  raw_.erase(0, at);
}

std::optional<std::string_view> LineReader::next() {
  line_.clear();
  bool ended = false;
  while (!ended) {
    if (used_ == block_.size()) {
      if (!refill()) break;
      continue;
    }
    if (std::exchange(after_carriage_return_, false) && block_[used_] == '\n') ++used_;
    const std::string_view rest = std::string_view(block_).substr(used_);
    const auto* end = std::find_if(rest.begin(), rest.end(),
                                   [](char c) { return c == '\n' || c == '\r' || c == '\0'; });
    line_.append(rest.begin(), end);
    if (std::ssize(line_) > line_limit_) {
      refuse("{}: the line is longer than the limit of {}", file_and_line(path(), line_number_ + 1),
             format_bytes(line_limit_));
    }
    ended = end != rest.end();
    if (ended && *end == '\0') {
      refuse(
          "{}: found a zero byte, so this is a binary file, or UTF-16 without a byte-order mark; "
          "text must be saved as UTF-8",
          file_and_line(path(), line_number_ + 1));
    }
    after_carriage_return_ = ended && *end == '\r';
    used_ += (end - rest.begin()) + (ended ? 1 : 0);
  }
  // On any line, since joining files leaves their marks inside.
  std::string_view line = line_;
  while (line.starts_with(kUtf8Mark)) line.remove_prefix(kUtf8Mark.size());
  if (!ended && line.empty()) return std::nullopt;
  ++line_number_;
  line_was_ended_ = ended;
  check_line();
  return line;
}

void LineReader::check_line() const {
  for (size_t at = 0; at < line_.size();) {
    const auto lead = static_cast<uint8_t>(line_[at]);
    const size_t length = lead < 0x80 ? 1 : utf8_length(std::string_view(line_).substr(at));
    if (length > 0) {
      at += length;
    } else if (encoding_ == Encoding::utf8) {
      refuse(
          "{}: byte {} of the line, 0x{:02X}, is not UTF-8; save the file as UTF-8 (from a Windows "
          "code page: iconv -f cp1252 -t utf-8)",
          file_and_line(path(), line_number_), at + 1, lead);
    } else {
      refuse("{}: the line holds half of a UTF-16 character", file_and_line(path(), line_number_));
    }
  }
}

std::string read_text_file(const std::filesystem::path& path, int64_t limit) {
  LineReader lines(path, limit);
  std::string text;
  while (const auto line = lines.next()) {
    text.append(*line) += '\n';
    if (std::ssize(text) > limit) {
      refuse("{} is larger than the limit of {}", printable(path.string()), format_bytes(limit));
    }
  }
  return text;
}

std::string file_and_line(const std::filesystem::path& path, int64_t line) {
  return fmt::format("{}:{}", printable(path.string()), line);
}

}  // namespace lockstep
