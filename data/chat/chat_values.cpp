#include "data/chat/chat_values.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/utf8.h"

namespace lockstep {
namespace {

constexpr int kDeepestChatJson = 48;

jinja::Value converted_json(const nlohmann::ordered_json& json, const TokenFinder& markers) {
  if (json.is_string()) return guarded_text(json.get_ref<const std::string&>(), markers);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)
    return {json.dump(), jinja::Subtype::long_integer};
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    jinja::Items items;
    for (const auto& item : json) items.push_back(converted_json(item, markers));
    return items;
  }
  if (!json.is_object()) return nullptr;
  jinja::Pairs pairs;
  for (const auto& [key, member] : json.items())
    pairs.emplace_back(guarded_text(key, markers), converted_json(member, markers));
  return pairs;
}

}  // namespace

std::string guarded_text(std::string_view text, const TokenFinder& markers) {
  std::string guarded;
  size_t done = 0;
  for (auto match = markers.find(text, 0); match;
       match = markers.find(text, match->span.begin + 1)) {
    // Within the marker, where it stays however the template cuts the text around it.
    const size_t second = match->span.begin + character_length(text[match->span.begin]);
    const size_t at = second < match->span.end ? second : match->span.begin;
    if (at == done && done > 0) continue;
    guarded.append(text.substr(done, at - done)) += jinja::kGuard;
    done = at;
  }
  return guarded.append(text.substr(done));
}

std::optional<jinja::Value> value_of_json(std::string_view text, const TokenFinder& markers) {
  using Json = nlohmann::ordered_json;
  const auto check_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kDeepestChatJson) refuse("its JSON is nested more than {} deep", kDeepestChatJson);
    return true;
  };
  const Json json = Json::parse(text, check_depth, false);
  if (json.is_discarded()) return std::nullopt;
  return converted_json(json, markers);
}

jinja::Value with_member(const jinja::Value& mapping, const std::string& name, jinja::Value value) {
  if (mapping.if_mapping() == nullptr) return mapping;
  jinja::Pairs pairs = *mapping.if_mapping();
  jinja::set_pair(pairs, name, std::move(value));
  return pairs;
}

jinja::Value function_of(const jinja::Value& wrapper) {
  const jinja::Value inner = wrapper.member("function");
  return inner.if_mapping() != nullptr ? inner : wrapper;
}

jinja::Value with_function_member(const jinja::Value& wrapper, const std::string& name,
                                  jinja::Value value) {
  const bool wraps = wrapper.member("function").if_mapping() != nullptr;
  jinja::Value function = with_member(function_of(wrapper), name, std::move(value));
  return wraps ? with_member(wrapper, "function", std::move(function)) : function;
}

}  // namespace lockstep
