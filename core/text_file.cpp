#include "core/text_file.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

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

bool starts_with_8_ascii(std::string_view text) {
  uint64_t word = 0;
  if (text.size() < sizeof(word)) return false;
  std::memcpy(&word, text.data(), sizeof(word));
  return (word & 0x8080808080808080) == 0;
}

}  // namespace

BrokenLine::BrokenLine(const std::filesystem::path& file, int64_t line, std::string_view fault)
    : InputError(fmt::format("{}: {}", file_and_line(file, line), printable(fault))),
      line_(line),
      fault_start_(file_and_line(file, line).size() + 2) {}

LineReader::LineReader(const std::filesystem::path& path, int64_t line_limit)
    : LineReader(
          path,
          [file = std::make_shared<File>(File::open(path))](std::span<std::byte> buffer) {
            return file->read(buffer);
          },
          line_limit) {}

LineReader::LineReader(std::filesystem::path path, ReadBytes read, int64_t line_limit)
    : path_(std::move(path)), read_(std::move(read)), line_limit_(line_limit) {
  read_raw();
  refuse_known_formats(path_, raw_);
  if (raw_.starts_with("\xFF\xFE")) encoding_ = Encoding::utf16_little;
  if (raw_.starts_with("\xFE\xFF")) encoding_ = Encoding::utf16_big;
}

bool LineReader::read_raw() {
  const size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  const int64_t count = read_(std::as_writable_bytes(std::span(raw_)).subspan(kept));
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
    raw_.clear();
    throw BrokenLine(path_, line_number_ + (line_goes_on_ ? 0 : 1),
                     "the file ends in the middle of a UTF-16 character");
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
    append_character(code, block_);
  }
  raw_.erase(0, at);
}

// Fills `line_` and returns true at a line ending. Else it stops at the end of the file, or at a
// character once it has `enough` bytes, and then sets `line_goes_on_`.
bool LineReader::read_up_to_ending(int64_t enough) {
  line_.clear();
  while (true) {
    if (used_ == block_.size()) {
      if (refill()) continue;
      line_goes_on_ = false;
      return false;
    }
    if (std::exchange(after_carriage_return_, false) && block_[used_] == '\n') ++used_;
    const std::string_view rest = std::string_view(block_).substr(used_);
    if (std::ssize(line_) >= enough && !rest.empty()) {
      // A character has at most three bytes after its first.
      size_t tail = 0;
      while (tail < std::min<size_t>(3, rest.size()) && continues_character(rest[tail])) ++tail;
      line_.append(rest.substr(0, tail));
      used_ += tail;
      line_goes_on_ = true;
      return false;
    }
    std::string_view text = rest.substr(0, rest.find('\n'));
    text = text.substr(0, text.find('\r'));
    line_.append(text);
    used_ += text.size();
    if (text.size() < rest.size()) {
      after_carriage_return_ = block_[used_++] == '\r';
      line_goes_on_ = false;
      return true;
    }
  }
}

std::optional<std::string_view> LineReader::take(int64_t enough) {
  if (std::exchange(skips_rest_, false)) {
    while (line_goes_on_) read_up_to_ending(kBlockBytes);
  }
  const bool starts_line = !line_goes_on_;
  column_ = starts_line ? 0 : column_ + line_.size();
  const bool ended = read_up_to_ending(enough);
  std::string_view line = line_;
  if (starts_line) {
    // On any line, since joining files leaves their marks inside.
    while (line.starts_with(kUtf8Mark)) line.remove_prefix(kUtf8Mark.size());
    if (!ended && !line_goes_on_ && line.empty()) return std::nullopt;
    ++line_number_;
  }
  line_was_ended_ = ended;
  check_line();
  return line;
}

std::optional<std::string_view> LineReader::next() {
  const auto line = take(line_limit_ + 1);
  if (std::ssize(line_) > line_limit_) {
    refuse_line("the line is longer than the limit of " + format_bytes(line_limit_));
  }
  return line;
}

std::optional<std::string_view> LineReader::next_part() { return take(kBlockBytes); }

void LineReader::refuse_line(std::string_view fault) {
  skip_rest_of_line();
  throw BrokenLine(path_, line_number_, fault);
}

void LineReader::check_line() {
  if (line_.find('\0') != std::string::npos) {
    refuse_line(
        "found a zero byte, so this is a binary file, or UTF-16 without a byte-order mark; text "
        "must be saved as UTF-8");
  }
  for (std::string_view rest = line_; !rest.empty();) {
    const auto lead = static_cast<uint8_t>(rest[0]);
    const size_t length = starts_with_8_ascii(rest) ? 8 : lead < 0x80 ? 1 : utf8_length(rest);
    if (length > 0) {
      rest.remove_prefix(length);
    } else if (encoding_ == Encoding::utf8) {
      refuse_line(fmt::format(
          "byte {} of the line, 0x{:02X}, is not UTF-8; save the file as UTF-8 (from a Windows "
          "code page: iconv -f cp1252 -t utf-8)",
          column_ + line_.size() - rest.size() + 1, lead));
    } else {
      refuse_line("the line holds half of a UTF-16 character");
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
