#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

// Strict JSON, written without the JSON library's slow header. Bytes that are not UTF-8, as in a
// file's name, become U+FFFD.
namespace lockstep {

// A value that is JSON already.
struct JsonText {
  std::string text;
};

using JsonValue = std::variant<bool, int64_t, double, std::string, JsonText>;
// Fields of a JSON object, in order: {{"loss_scale", 1024.0}, {"reason", "overflow"}}.
using JsonFields = std::vector<std::pair<std::string, JsonValue>>;

// Doubles round-trip, and are null if not finite.
JsonText json_value(const JsonValue& value);
JsonText json_object(const JsonFields& fields);

template <typename Range, typename ToValue = std::identity>
JsonText json_array(const Range& items, ToValue to_value = {}) {
  std::string text;
  for (const auto& item : items) {
    text += (text.empty() ? "" : ", ") + json_value(std::invoke(to_value, item)).text;
  }
  return {'[' + text + ']'};
}

// `text` in quotes.
std::string json_string(std::string_view text);

// The text of one of the library's values, on one line unless it is indented.
template <typename Json>
std::string dump_json(const Json& value, int indent = -1, bool only_ascii = false) {
  return value.dump(indent, ' ', only_ascii, Json::error_handler_t::replace);
}

inline JsonFields joined(JsonFields first, const JsonFields& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

}  // namespace lockstep
