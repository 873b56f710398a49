#include <fmt/format.h>
#include <lockstep/lockstep.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

namespace lockstep {
namespace {

const nlohmann::json& field_of(const nlohmann::json& object, std::string_view name) {
  const auto found = object.find(std::string(name));
  if (found == object.end()) throw BadInput(fmt::format("there is no field {}", name));
  return *found;
}

void require_kind(bool holds, std::string_view name, const nlohmann::json& value,
                  std::string_view kind) {
  if (!holds) throw BadInput(fmt::format("{} is {:.100}, not {}", name, value.dump(), kind));
}

}  // namespace

struct Fields::State {
  nlohmann::json object;
  std::string line;
};

Fields::Fields(std::string json) {
  nlohmann::json object = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) throw BadInput("the text of Fields is not a JSON object");
  // JSON has line ends only between its tokens.
  std::erase_if(json, [](char letter) { return letter == '\n' || letter == '\r'; });
  state_ = std::make_shared<State>(State{std::move(object), std::move(json)});
}

bool Fields::has(std::string_view name) const { return state_->object.contains(std::string(name)); }

double Fields::number(std::string_view name) const {
  const nlohmann::json& value = field_of(state_->object, name);
  if (value.is_null()) return std::numeric_limits<double>::quiet_NaN();
  require_kind(value.is_number(), name, value, "a number");
  return value.get<double>();
}

int64_t Fields::integer(std::string_view name) const {
  const nlohmann::json& value = field_of(state_->object, name);
  const bool too_large =
      value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>());
  require_kind(value.is_number_integer() && !too_large, name, value, "a signed 64-bit integer");
  return value.get<int64_t>();
}

bool Fields::boolean(std::string_view name) const {
  const nlohmann::json& value = field_of(state_->object, name);
  require_kind(value.is_boolean(), name, value, "true or false");
  return value.get<bool>();
}

std::string Fields::text(std::string_view name) const {
  const nlohmann::json& value = field_of(state_->object, name);
  require_kind(value.is_string(), name, value, "text");
  return value.get<std::string>();
}

const std::string& Fields::json() const { return state_->line; }

}  // namespace lockstep
