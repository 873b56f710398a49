#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

// Writes strict JSON without the JSON library's slow header.
namespace lockstep {

// A value that is JSON already.
struct JsonText {
  std::string text;
};

using JsonValue = std::variant<bool, int64_t, double, std::string, JsonText>;
// Fields of a JSON object, in order: {{"loss_scale", 1024.0}, {"reason", "overflow"}}.
using JsonFields = std::vector<std::pair<std::string, JsonValue>>;

// Doubles round-trip, and are null if not finite. Bytes that are not UTF-8 become U+FFFD.
JsonText json_value(const JsonValue& value);
JsonText json_object(const JsonFields& fields);

template <typename Range, typename ToDetail = std::identity>
JsonText json_array(const Range& items, ToDetail to_detail = {}) {
  std::string text;
  for (const auto& item : items) {
    text += (text.empty() ? "" : ", ") + json_value(std::invoke(to_detail, item)).text;
  }
  return {'[' + text + ']'};
}

inline JsonFields joined(JsonFields first, const JsonFields& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

}  // namespace lockstep
