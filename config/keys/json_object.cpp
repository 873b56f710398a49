#include "config/keys/json_object.h"

#include <nlohmann/json.hpp>

#include "core/json.h"

namespace lockstep {
namespace {

using OrderedJson = nlohmann::ordered_json;

// No key says what type is meant, so the spelling decides, as in YAML 1.2.
OrderedJson scalar_as_json(const Setting& setting) {
  std::string text = setting.text();
  if (setting.value.quoted) return text;
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  OrderedJson number = OrderedJson::parse(text, nullptr, false);
  return number.is_number() ? number : OrderedJson(text);
}

OrderedJson setting_as_json(const Setting& setting) {
  if (setting.is_null()) return nullptr;
  if (setting.value.kind == YamlValue::Kind::scalar) return scalar_as_json(setting);
  const bool is_map = setting.value.kind == YamlValue::Kind::map;
  OrderedJson all = is_map ? OrderedJson::object() : OrderedJson::array();
  for (const YamlValue& item : setting.value.items) {
    OrderedJson& place = is_map ? all[item.key] : all.emplace_back();
    place = setting_as_json({setting.key, item, setting.locate, setting.base});
  }
  return all;
}

}  // namespace

ValueKind<std::string> json_object() {
  const auto read = [](const Setting& setting) -> std::string {
    if (setting.is_null()) return "{}";
    if (setting.value.kind != YamlValue::Kind::map)
      setting.refuse_as_not("a map of names to values");
    return dump_json(setting_as_json(setting));
  };
  return {read, [](const std::string& json) { return json; }};
}

}  // namespace lockstep
