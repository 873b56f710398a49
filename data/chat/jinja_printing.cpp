#include "data/chat/jinja_printing.h"

#include <fmt/printf.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kLongestFormat = 8;

// Copies guards to `out`, and gives `use` each character with its code.
template <typename Use>
void for_each_code(std::string_view text, std::string& out, const Use& use) {
  while (!text.empty()) {
    const size_t length = utf8_length(text);
    if (length == 0) {
      out += text[0];
    } else {
      use(text.substr(0, length), code_of(text.substr(0, length)));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
}

bool python_shows(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string python_literal(const std::string& text) {
  const bool has_only_single = text.find('\'') != text.npos && text.find('"') == text.npos;
  const char quote = has_only_single ? '"' : '\'';
  std::string out(1, quote);
  for_each_code(text, out, [&](std::string_view character, uint32_t code) {
    if (character[0] == quote || code == '\\') {
      (out += '\\') += character;
    } else if (const size_t at = std::string_view("\n\r\t").find(character); at != text.npos) {
      (out += '\\') += "nrt"[at];
    } else if (python_shows(code)) {
      out += character;
    } else {
      const int size = code < 0x100 ? 0 : code < 0x10000 ? 1 : 2;
      out += fmt::format("\\{}{:0{}x}", "xuU"[size], code, 2 << size);
    }
  });
  return out + quote;
}

// repr()
std::string represented(const Value& value) {
  if (!value.is_defined()) return "Undefined";
  const bool is_text = value.if_string() != nullptr && value.subtype() != Subtype::long_integer;
  return is_text ? python_literal(value.string()) : printed(value);
}

class JsonWriter {
 public:
  explicit JsonWriter(const Arguments& arguments)
      : ascii_(arguments.get(0, "ensure_ascii").truth()),
        sorts_(arguments.get(3, "sort_keys").truth()) {
    if (const Value indent = arguments.get(1, "indent"); indent.is_given()) {
      breaks_ = true;
      comma_ = ",";
      indent_ = indent.is_integer()
                    ? std::string(std::clamp<int64_t>(indent.integer(), 0, 256), ' ')
                    : indent.string();
    }
    if (const Value separators = arguments.get(2, "separators"); separators.is_given()) {
      comma_ = separators.at(int64_t{0}).string();
      colon_ = separators.at(int64_t{1}).string();
    }
  }

  void write(const Value& value, int depth, std::string& out) const {
    if (const Items* list = value.if_list()) {
      write_all("[]", *list, depth, out, [&](const Value& item) { write(item, depth + 1, out); });
    } else if (value.if_mapping() != nullptr) {
      Pairs pairs = *value.if_mapping();
      if (sorts_) std::ranges::stable_sort(pairs, std::less(), &Pairs::value_type::first);
      write_all("{}", pairs, depth, out, [&](const auto& pair) {
        const Value& key = pair.first;
        write_string(key.if_string() != nullptr ? key.string() : scalar(key), out);
        write(pair.second, depth + 1, out += colon_);
      });
    } else if (value.if_string() != nullptr && value.subtype() != Subtype::long_integer) {
      write_string(value.string(), out);
    } else {
      out += scalar(value);
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.is_flag()) return value.truth() ? "true" : "false";
    if (!value.is_number() && value.subtype() != Subtype::long_integer)
      refuse("it writes {} as JSON", value.type_name());
    return printed(value);
  }

  template <typename Parts, typename Write>
  void write_all(std::string_view brackets, const Parts& parts, int depth, std::string& out,
                 const Write& write_part) const {
    const auto start_line = [&](int level) {
      if (breaks_) out += '\n';
      for (int i = 0; i < level; ++i) check_weight((out += indent_).size());
    };
    out += brackets[0];
    for (const auto& part : parts) {
      if (&part != parts.data()) out += comma_;
      start_line(depth + 1);
      write_part(part);
    }
    if (!parts.empty()) start_line(depth);
    out += brackets[1];
  }

  void write_string(const std::string& text, std::string& out) const {
    out += '"';
    for_each_code(text, out, [&](std::string_view character, uint32_t code) {
      if (const size_t at = std::string_view("\"\\\n\r\t\b\f").find(character); at != text.npos) {
        (out += '\\') += "\"\\nrtbf"[at];
      } else if (code >= ' ' && (!ascii_ || code < 0x7F)) {
        out += character;
      } else if (code < 0x10000) {
        out += fmt::format("\\u{:04x}", code);
      } else {
        out += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
      }
    });
    out += '"';
  }

  bool ascii_;
  bool sorts_;
  bool breaks_ = false;
  std::string indent_;
  std::string comma_ = ", ";
  std::string colon_ = ": ";
};

[[noreturn]] void refuse_format(std::string_view format) {
  refuse("the format \"{:.40}\" is not supported", printable(format));
}

// Also bounds widths and precisions, which would make text of any length.
void check_format(std::string_view format) {
  int digits = 0;
  for (const char letter : format) {
    digits = letter >= '0' && letter <= '9' ? digits + 1 : 0;
    if (digits > 3 || format.size() > kLongestFormat) refuse_format(format);
  }
}

// `format` is one conversion, such as "%.2f".
std::string converted(std::string format, const Value& value) {
  check_format(format);
  const char type = format.back();
  try {
    if (type == 's') return fmt::sprintf(format, printed(value));
    if (type == 'r')
      return fmt::sprintf(format.replace(format.size() - 1, 1, "s"), represented(value));
    if (std::string_view("feEgG").find(type) != format.npos)
      return fmt::sprintf(format, value.real());
    if (std::string_view("dixXo").find(type) != format.npos)
      return fmt::sprintf(format.insert(format.size() - 1, "ll"), value.integer());
  } catch (const fmt::format_error&) {
    refuse_format(format);
  }
  refuse_format(format);
}

std::string formatted_field(const Value& value, const std::string& format) {
  if (format.empty()) return printed(value);
  check_format(format);
  const std::string field = "{:" + format + '}';
  try {
    if (!value.is_number()) return fmt::format(fmt::runtime(field), value.string());
    if (value.is_float() || format.ends_with('f'))
      return fmt::format(fmt::runtime(field), value.real());
    return fmt::format(fmt::runtime(field), value.integer());
  } catch (const fmt::format_error&) {
    refuse_format(format);
  }
}

}  // namespace

std::string printed(const Value& value) {
  if (value.if_string() != nullptr) return value.string();
  if (!value.is_defined()) return "";
  if (value.is_none()) return "None";
  if (value.is_flag()) return value.truth() ? "True" : "False";
  if (value.is_integer()) return std::to_string(value.integer());
  if (value.is_float()) {
    const std::string text = fmt::format("{}", value.real());
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }
  // Python would print an address.
  if (value.if_object() != nullptr || value.subtype() == Subtype::generator)
    refuse("it prints an object that has no text");
  std::string inside;
  const auto add = [&](const std::string& part) { (inside += inside.empty() ? "" : ", ") += part; };
  if (const Pairs* pairs = value.if_mapping()) {
    for (const auto& [key, member] : *pairs) add(represented(key) + ": " + represented(member));
    return '{' + inside + '}';
  }
  for (const Value& item : *value.if_list()) add(represented(item));
  if (value.subtype() != Subtype::tuple) return '[' + inside + ']';
  return '(' + inside + (value.length() == 1 ? ",)" : ")");
}

std::string json_text(const Value& value, const Arguments& arguments) {
  std::string text;
  JsonWriter(arguments).write(value, 0, text);
  return text;
}

std::string escaped(const Value& value) {
  if (value.subtype() == Subtype::markup) return value.string();
  constexpr std::array<std::string_view, 5> kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string text;
  for (const char byte : printed(value)) {
    const size_t at = std::string_view("&<>'\"").find(byte);
    text += at == std::string_view::npos ? std::string_view(&byte, 1) : kEntities[at];
  }
  return text;
}

std::string percent_formatted(const std::string& format, const Value& values) {
  const Items listed = values.subtype() == Subtype::tuple ? values.items() : Items{values};
  std::string text;
  size_t done = 0;
  size_t used = 0;
  for (size_t at = format.find('%'); at != format.npos; at = format.find('%', done)) {
    text.append(format, done, at++ - done);
    const size_t name_end = format[at] == '(' ? format.find(')', at) : format.npos;
    const size_t flags = name_end == format.npos ? at : name_end + 1;
    const size_t type = format.find_first_not_of("0123456789.+- #", flags);
    if (type == format.npos) refuse_format(format);
    done = type + 1;
    if (format[type] == '%') {
      text += '%';
      continue;
    }
    if (flags == at && used == listed.size()) refuse("a format has too few values");
    text += converted(
        '%' + format.substr(flags, done - flags),
        flags == at ? listed[used++] : values.member(format.substr(at + 1, name_end - at - 1)));
    check_weight(text.size());
  }
  return text.append(format, done);
}

std::string brace_formatted(const std::string& format, const Arguments& arguments) {
  std::string text;
  size_t done = 0;
  size_t used = 0;
  for (size_t at = format.find_first_of("{}"); at != format.npos;
       at = format.find_first_of("{}", done)) {
    text.append(format, done, at - done);
    if (format[at + 1] == format[at]) {
      text += format[at];
      done = at + 2;
      continue;
    }
    done = format.find('}', at) + 1;
    if (done <= at + 1) refuse_format(format);
    const std::string field = format.substr(at + 1, done - at - 2);
    const std::string name = field.substr(0, field.find(':'));
    size_t place = name.empty() ? used++ : std::string::npos;
    std::from_chars(name.data(), name.data() + name.size(), place);
    const Value value = arguments.get(place, name);
    if (!value.is_defined()) refuse("a format has no value for \"{:.40}\"", printable(field));
    text += formatted_field(value, field.substr(std::min(name.size() + 1, field.size())));
    check_weight(text.size());
  }
  return text.append(format, done);
}

}  // namespace lockstep::jinja
