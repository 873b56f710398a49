#include "data/json_scanner.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

struct Nesting {
  int64_t depth = 0;
  bool in_string = false;

  // Follows `text` until the outermost bracket closes or the depth passes its limit, and returns
  // the length followed.
  size_t follow(std::string_view text) {
    for (size_t at = 0; at < text.size(); ++at) {
      const char c = text[at];
      if (c == '"') {
        in_string = !in_string;
      } else if (in_string) {
        if (c == '\\') ++at;
      } else if (c == '{' || c == '[') {
        if (++depth > kMostRecordDepth) return at + 1;
      } else if (c == '}' || c == ']') {
        if (--depth == 0) return at + 1;
      }
    }
    return text.size();
  }
};

}  // namespace

JsonScanner::JsonScanner(LineReader& lines) : lines_(lines) { in_array_ = take('['); }

std::optional<std::string_view> JsonScanner::next() {
  if (!(in_array_ ? reach_element() : skip_space())) return std::nullopt;
  if (rest_[0] != '{') refuse_here(R"(expected a record such as {"text": "..."})");
  read_record();
  return record_;
}

bool JsonScanner::next_line() {
  const auto line = lines_.next();
  rest_ = line.value_or("");
  return line.has_value();
}

bool JsonScanner::skip_space() {
  do {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
  } while (rest_.empty() && next_line());
  return !rest_.empty();
}

bool JsonScanner::take(char mark) {
  if (!skip_space() || rest_[0] != mark) return false;
  rest_.remove_prefix(1);
  return true;
}

bool JsonScanner::reach_element() {
  const bool may_follow = record_line_ == 0 || take(',');
  if (take(']')) {
    if (skip_space()) refuse_here("expected nothing after the array of records");
    in_array_ = false;
    return false;
  }
  if (!skip_space()) refuse_here("expected ] to close the array of records");
  if (!may_follow) refuse_here("expected a comma or ] after a record");
  return true;
}

void JsonScanner::read_record() {
  record_line_ = lines_.line_number();
  record_.clear();
  // A broken line of JSON Lines must not swallow the lines after it.
  const bool may_span_lines = in_array_ || rest_.find_last_not_of(" \t") == 0;
  Nesting nesting;
  while (true) {
    const size_t length = nesting.follow(rest_);
    if (nesting.depth > kMostRecordDepth) {
      refuse("{}: the record nests deeper than the limit of {} levels",
             file_and_line(lines_.path(), record_line_), kMostRecordDepth);
    }
    if (record_.size() + length > kMostRecordBytes) {
      refuse("{}: the record is larger than the limit of {}",
             file_and_line(lines_.path(), record_line_), format_bytes(kMostRecordBytes));
    }
    record_ += rest_.substr(0, length);
    rest_.remove_prefix(length);
    if (nesting.depth == 0 || nesting.in_string || !may_span_lines || !next_line()) return;
    record_ += '\n';
  }
}

void JsonScanner::refuse_here(std::string_view fault) const {
  const std::string found =
      rest_.empty() ? "the end of the file" : "`" + printable(rest_.substr(0, 40)) + "`";
  refuse("{}: {}, but found {}", file_and_line(lines_.path(), lines_.line_number()), fault, found);
}

}  // namespace lockstep
