#include "model/config/rope_json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace lockstep {
namespace {

using nlohmann::json;

constexpr std::string_view kRopeTypes[] = {"linear", "ntk",    "dynamic",
                                           "yarn",   "llama3", "longrope"};
constexpr std::string_view kOriginalPositions = "original_max_position_embeddings";

struct RopeNumber {
  std::string_view name;
  std::optional<double> RopeScaling::*member;
  std::string_view types;  // that use it; empty for all
  double least;
};

constexpr double kMostRopeNumber = 0x1p31;
constexpr RopeNumber kRopeNumbers[] = {
    {"factor", &RopeScaling::factor, "", 1},
    {kOriginalPositions, &RopeScaling::original_max_position_embeddings, "yarn llama3 longrope", 1},
    {"low_freq_factor", &RopeScaling::low_freq_factor, "llama3", 1e-6},
    {"high_freq_factor", &RopeScaling::high_freq_factor, "llama3", 1e-6},
    {"beta_fast", &RopeScaling::beta_fast, "yarn", 1e-6},
    {"beta_slow", &RopeScaling::beta_slow, "yarn", 1e-6},
    {"attention_factor", &RopeScaling::attention_factor, "yarn longrope", 1e-6},
    {"mscale", &RopeScaling::mscale, "yarn", 0},
    {"mscale_all_dim", &RopeScaling::mscale_all_dim, "yarn", 0},
};

// `type` is the older spelling.
std::string rope_type_of(const json& object) {
  for (const char* key : {"rope_type", "type"}) {
    const json type = object.value(key, json());
    if (type.is_null()) continue;
    const std::string name = type.is_string() ? type.get<std::string>() : "";
    if (name == "default" || std::ranges::count(kRopeTypes, name) != 0) return name;
    refuse("has the type {:.100}; supported are linear, ntk, dynamic, yarn, llama3 and longrope",
           type.dump());
  }
  return "default";
}

void read_rope_entry(const std::string& name, const json& value, RopeScaling& scaling) {
  if (scaling.type == "yarn" && name == "truncate") {
    if (!value.is_boolean()) refuse("needs true or false for truncate");
    scaling.truncate = value.get<bool>();
    return;
  }
  if (scaling.type == "longrope" && (name == "short_factor" || name == "long_factor")) {
    std::vector<double>& factors =
        name == "short_factor" ? scaling.short_factor : scaling.long_factor;
    for (const json& factor : value) {
      if (!factor.is_number() || factor < 1 / kMostRopeNumber || factor > kMostRopeNumber) {
        refuse("needs positive numbers in {}, not {:.100}", name, factor.dump());
      }
      factors.push_back(factor.get<double>());
    }
    return;
  }
  const auto* field = std::ranges::find(kRopeNumbers, name, &RopeNumber::name);
  if (scaling.type == "default" && field != std::end(kRopeNumbers)) {
    refuse("has {} but no rope_type: linear, ntk, dynamic, yarn, llama3 or longrope", name);
  }
  if (field == std::end(kRopeNumbers) ||
      (!field->types.empty() && field->types.find(scaling.type) == std::string_view::npos)) {
    // Published configs carry these two where they change nothing.
    if (name == kOriginalPositions || name == "finetuned") return;
    refuse("has the key {:.100}, which the type {} does not take", name, scaling.type);
  }
  const double number = value.is_number() ? value.get<double>() : -1;
  const bool whole = name == kOriginalPositions;
  if (number < field->least || number > kMostRopeNumber ||
      (whole && number != std::floor(number))) {
    refuse("needs a {}number from {} to {} for {}, not {:.100}", whole ? "whole " : "",
           field->least, kMostRopeNumber, name, value.dump());
  }
  scaling.*field->member = number;
}

}  // namespace

std::optional<RopeScaling> parse_rope_scaling(const json& value) {
  if (value.is_null()) return std::nullopt;
  if (!value.is_object()) refuse("must be a map like {{rope_type: linear, factor: 2}}");
  RopeScaling scaling{.type = rope_type_of(value)};
  for (const auto& [name, entry] : value.items()) {
    if (name != "rope_type" && name != "type" && !entry.is_null()) {
      read_rope_entry(name, entry, scaling);
    }
  }
  if (scaling.type == "default") return std::nullopt;
  if (!scaling.factor && scaling.type != "longrope" &&
      !(scaling.type == "yarn" && scaling.original_max_position_embeddings)) {
    refuse("of type {} needs a factor", scaling.type);
  }
  if (scaling.type == "llama3") {
    scaling.low_freq_factor = scaling.low_freq_factor.value_or(1);
    scaling.high_freq_factor = scaling.high_freq_factor.value_or(4);
    if (scaling.high_freq_factor <= scaling.low_freq_factor) {
      refuse("needs a high_freq_factor above its low_freq_factor");
    }
  }
  return scaling;
}

json rope_scaling_json(const std::optional<RopeScaling>& scaling) {
  if (!scaling) return nullptr;
  json object = {{"rope_type", scaling->type}};
  for (const RopeNumber& field : kRopeNumbers) {
    const std::optional<double>& value = (*scaling).*field.member;
    if (!value) continue;
    object[field.name] =
        field.name == kOriginalPositions ? json(std::lround(*value)) : json(*value);
  }
  if (!scaling->truncate) object["truncate"] = false;
  if (scaling->type == "longrope") {
    object["short_factor"] = scaling->short_factor;
    object["long_factor"] = scaling->long_factor;
  }
  return object;
}

void complete_rope_scaling(RopeScaling& scaling, int64_t original_positions, int64_t positions) {
  if (scaling.type != "yarn" && scaling.type != "llama3" && scaling.type != "longrope") return;
  const double original =
      scaling.original_max_position_embeddings.value_or(static_cast<double>(original_positions));
  scaling.original_max_position_embeddings = original;
  if (!scaling.factor) scaling.factor = std::max(1.0, static_cast<double>(positions) / original);
}

}  // namespace lockstep
