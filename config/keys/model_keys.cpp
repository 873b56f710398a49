#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "config/keys/sections.h"
#include "core/error.h"
#include "model/config/rope_json.h"
#include "model/config/shape_fields.h"

namespace lockstep {
namespace {

constexpr int64_t kMostLoraRank = 1 << 12;
constexpr int64_t kMostTokenId = (1 << 24) - 1;
constexpr double kMostLoraAlpha = 1e9;

std::optional<RopeScaling> read_rope_scaling(const Setting& setting) {
  if (setting.value.kind != YamlValue::Kind::map) {
    setting.refuse_as_not("a map like {rope_type: linear, factor: 2}");
  }
  nlohmann::json object = nlohmann::json::object();
  for (const YamlValue& entry : setting.value.items) {
    const Setting part = setting.entry(entry);
    if (part.is_null()) continue;
    if (entry.key == "rope_type" || entry.key == "type") {
      object[entry.key] = part.text();
    } else if (entry.key == "truncate" || entry.key == "finetuned") {
      object[entry.key] = part.boolean();
    } else if (entry.key == "short_factor" || entry.key == "long_factor") {
      for (const Setting& item : part.items())
        object[entry.key].push_back(item.number(0, kMostFloat));
    } else {
      object[entry.key] = part.number(0, kMostFloat);
    }
  }
  try {
    return parse_rope_scaling(object);
  } catch (const InputError& problem) {
    setting.refuse_because(problem.what());
  }
}

template <typename T>
ValueKind<std::vector<T>> null_if_empty(const ValueKind<T>& item) {
  const auto kind = list_of(item, ",");
  return {kind.read, [write = kind.write](const std::vector<T>& list) {
            return list.empty() ? "null" : write(list);
          }};
}

template <typename T>
ValueKind<T> kind_of(const ShapeField& field) {
  if constexpr (std::is_same_v<T, int64_t>) {
    return whole_number(std::lround(field.least), std::lround(field.most));
  } else if constexpr (std::is_same_v<T, std::optional<int64_t>> ||
                       std::is_same_v<T, std::optional<double>>) {
    return or_null(kind_of<typename T::value_type>(field));
  } else if constexpr (requires(T list) { list.emplace_back(); }) {
    return null_if_empty(kind_of<typename T::value_type>(field));
  } else if constexpr (std::is_same_v<T, double>) {
    return number(field.least, field.most);
  } else if constexpr (std::is_same_v<T, bool>) {
    return boolean();
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (field.name != "hidden_act") return text();
    return {[](const Setting& setting) { return usual_activation(setting.text()); }, text().write};
  } else {
    return {read_rope_scaling, [](const T& scaling) { return rope_scaling_json(scaling).dump(); }};
  }
}

template <typename T>
Key shape_key(const ShapeField& field, T& member) {
  return key("model." + std::string(field.name), member, kind_of<T>(field));
}

ValueKind<std::vector<std::string>> projection_names() {
  const auto kind = null_if_empty(text());
  const auto read = [read_list = kind.read](const Setting& setting) {
    if (setting.items().empty() && !setting.is_null())
      setting.refuse_because("names no projection");
    return read_list(setting);
  };
  return {read, kind.write};
}

// Empty for `auto` too, which is settled later.
ValueKind<std::vector<int64_t>> token_indices() {
  const auto read = [](const Setting& setting) {
    if (setting.is("auto")) return std::vector<int64_t>();
    std::set<int64_t> ids;
    for (const Setting& item : setting.items())
      ids.insert(whole_number(0, kMostTokenId).read(item));
    return std::vector(ids.begin(), ids.end());
  };
  return {read, [](const std::vector<int64_t>& ids) { return nlohmann::json(ids).dump(); }};
}

// 0, which the key itself may not take, stands for null.
template <typename T>
ValueKind<T> or_unset(const ValueKind<T>& kind) {
  return {or_off(kind, 0).read,
          [write = kind.write](const T& value) { return value == 0 ? "null" : write(value); }};
}

ValueKind<bool> nf4_or_null() {
  return {[](const Setting& setting) {
            return !setting.is_null() && index_of_word(setting, {"nf4"}) == 0;
          },
          [](bool nf4) { return std::string(nf4 ? "\"nf4\"" : "null"); }};
}

}  // namespace

std::vector<Key> model_keys(ModelOptions& model) {
  std::vector<Key> keys = {
      key("model.init_from", model.init_from, or_null(path())),
      key("model.family", model.shape.family, text()),
  };
  for (const ShapeField& field : shape_fields()) {
    keys.push_back(std::visit([&](auto member) { return shape_key(field, model.shape.*member); },
                              field.member));
    // A resolved config has the value under the field's own name only.
    for (const std::string_view name : other_names(field)) {
      keys.push_back(
          {"model." + std::string(name), keys.back().read, [] { return std::string("null"); }});
    }
  }
  keys.push_back(key("model.dropout", model.dropout, number(0, 0.999)));
  keys.push_back(key("model.quantize", model.quantize, nf4_or_null()));
  return keys;
}

std::vector<Key> lora_keys(LoraOptions& lora) {
  return {key("lora.rank", lora.rank, or_unset(whole_number(0, kMostLoraRank))),
          key("lora.alpha", lora.alpha, or_unset(number(1 / kMostLoraAlpha, kMostLoraAlpha))),
          key("lora.targets", lora.targets, projection_names()),
          key("lora.dropout", lora.dropout, number(0, 0.999)),
          key("lora.modules_to_save", lora.modules_to_save, null_if_empty(text())),
          key("lora.trainable_token_indices", lora.trainable_token_indices, token_indices())};
}

}  // namespace lockstep
