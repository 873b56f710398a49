#include "core/json.h"

#include <nlohmann/json.hpp>
#include <type_traits>

namespace lockstep {

JsonText json_value(const JsonValue& value) {
  return std::visit(
      []<typename T>(const T& held) -> JsonText {
        if constexpr (std::is_same_v<T, JsonText>) {
          return held;
        } else {
          return {dump_json(nlohmann::json(held))};
        }
      },
      value);
}

std::string json_string(std::string_view text) { return dump_json(nlohmann::json(text)); }

JsonText json_object(const JsonFields& fields) {
  std::string text = "{";
  for (const auto& [name, value] : fields) {
    if (text.size() > 1) text += ", ";
    text += json_value(name).text;
    text += ": ";
    text += json_value(value).text;
  }
  return {text + '}'};
}

}  // namespace lockstep
