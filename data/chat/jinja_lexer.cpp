#include "data/chat/jinja_lexer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "core/utf8.h"

namespace lockstep::jinja {
namespace {

constexpr std::string_view kBlanks = " \t\n\v\f";
constexpr std::string_view kDecimals = "0123456789";
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() {
    while (read_text()) {
      const char mark = rest_[1];
      rest_.remove_prefix(2);
      if (!take("-")) take("+");
      if (mark == '#') {
        skip_comment();
      } else if (mark == '%' && take_word_tag("raw")) {
        read_raw();
      } else {
        read_tag(mark == '{');
      }
    }
    add(Lexeme::Kind::end);
    return std::move(lexemes_);
  }

 private:
  void add(Lexeme::Kind kind, std::string text = {}) {
    const size_t at = source_.size() - rest_.size();
    line_ += static_cast<int>(std::ranges::count(source_.substr(counted_, at - counted_), '\n'));
    counted_ = at;
    lexemes_.push_back({kind, std::move(text), line_});
  }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string_view take_count(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_all_of(std::string_view characters) {
    return take_count(rest_.find_first_not_of(characters));
  }

  // Returns whether a tag follows.
  bool read_text() {
    size_t at = rest_.find('{');
    while (at != std::string_view::npos && rest_.substr(at + 1, 1).find_first_of("{%#") != 0)
      at = rest_.find('{', at + 1);
    return read_text_up_to(at);
  }

  bool read_text_up_to(size_t at) {
    const bool starts_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    std::string_view text = take_count(at);
    const std::string_view control = rest_.empty() ? "" : rest_.substr(2, 1);
    if (control == "-") {
      text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
    } else if (!rest_.empty() && rest_[1] != '{' && control != "+") {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line) && text.find_first_not_of(kBlanks, line) == text.npos)
        text = text.substr(0, line);
    }
    if (!text.empty()) add(Lexeme::Kind::text, std::string(text));
    return !rest_.empty();
  }

  bool take_close(const std::string& mark) {
    if (take("-" + mark)) {
      take_all_of(kBlanks);
    } else if (take(mark)) {
      if (mark != "}}") take("\n");
    } else {
      return take("+" + mark);
    }
    return true;
  }

  // The rest of a tag that holds only `word`.
  bool take_word_tag(std::string_view word) {
    const std::string_view before = rest_;
    take_all_of(kBlanks);
    if (take(word)) {
      take_all_of(kBlanks);
      // Jinja keeps the line break that opens a raw block.
      if ((word == "raw" && take("%}")) || take_close("%}")) return true;
    }
    rest_ = before;
    return false;
  }

  void read_raw() {
    const std::string_view inside = rest_;
    for (size_t at = inside.find("{%"); at != inside.npos; at = inside.find("{%", at + 2)) {
      rest_ = inside.substr(at + 2);
      if (!take("-")) take("+");
      if (!take_word_tag("endraw")) continue;
      const std::string_view after = std::exchange(rest_, inside);
      read_text_up_to(at);
      rest_ = after;
      return;
    }
    refuse("a raw block is not closed");
  }

  void skip_comment() {
    while (!take_close("#}")) {
      if (take_count(1).empty()) refuse("a comment is not closed");
    }
  }

  void read_tag(bool prints) {
    using enum Lexeme::Kind;
    add(prints ? print : statement);
    int open_braces = 0;
    for (take_all_of(kBlanks); open_braces > 0 || !take_close(prints ? "}}" : "%}");
         take_all_of(kBlanks)) {
      if (rest_.empty()) refuse("a tag is not closed");
      if (rest_[0] == '"' || rest_[0] == '\'') {
        add(string, read_string());
      } else if (is_digit_at(0)) {
        add(number, read_number());
      } else if (const std::string_view word = take_all_of(kNameCharacters); !word.empty()) {
        add(name, std::string(word));
      } else {
        constexpr std::array<std::string_view, 6> kPairs = {"==", "!=", "<=", ">=", "//", "**"};
        const bool is_pair = std::ranges::count(kPairs, rest_.substr(0, 2)) > 0;
        open_braces += (rest_[0] == '{' ? 1 : 0) - (rest_[0] == '}' ? 1 : 0);
        add(symbol, std::string(take_count(is_pair ? 2 : 1)));
      }
    }
    add(close);
  }

  bool is_digit_at(size_t at) const {
    return at < rest_.size() && kDecimals.find(rest_[at]) != std::string_view::npos;
  }

  std::string read_number() {
    const auto digits = [&] { return take_all_of("0123456789_"); };
    // In "rows.0.1" each number is an index.
    const bool is_index =
        lexemes_.back().kind == Lexeme::Kind::symbol && lexemes_.back().text == ".";
    std::string text(digits());
    if (!is_index && rest_.starts_with('.') && is_digit_at(1)) {
      text += take_count(1);
      text += digits();
    }
    if (rest_.starts_with('e') || rest_.starts_with('E')) {
      const size_t first = rest_.substr(1, 1).find_first_of("+-") == 0 ? 2 : 1;
      if (is_digit_at(first)) {
        text += take_count(first);
        text += digits();
      }
    }
    std::erase(text, '_');
    return text;
  }

  std::string read_string() {
    const std::string_view quote = take_count(1);
    std::string text;
    while (!take(quote)) {
      if (rest_.empty()) refuse("a string is not closed");
      if (take("\\")) {
        read_escape(text);
      } else {
        text += take_count(1);
      }
    }
    return text;
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "ntrabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\t\r\a\b\f\v\\'\"";
    if (rest_.empty() || take("\n")) return;
    if (const size_t at = kLetters.find(rest_[0]); at != std::string_view::npos) {
      text += kMeanings[at];
      rest_.remove_prefix(1);
    } else if (const size_t size = std::string_view("xuU").find(rest_[0]); size <= 2) {
      const std::string_view hex = take_count(1 + (2 << size)).substr(1);
      int32_t code = -1;
      const char* end = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr;
      if (end != hex.data() + hex.size() || code < 0 || !utf8proc_codepoint_valid(code))
        refuse("a string has an escape that is no character");
      append_character(static_cast<char32_t>(code), text);
    } else if (rest_[0] >= '0' && rest_[0] <= '7') {
      char32_t code = 0;
      for (const char digit : take_count(std::min<size_t>(rest_.find_first_not_of("01234567"), 3)))
        code = code * 8 + (digit - '0');
      append_character(code, text);
    } else {
      text += '\\';
    }
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Lexeme> lexemes_;
  size_t counted_ = 0;  // the bytes whose lines are counted
  int line_ = 1;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  const std::string text = with_plain_line_ends(source);
  return Lexer(text).run();
}

}  // namespace lockstep::jinja
