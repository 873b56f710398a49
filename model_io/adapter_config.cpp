#include "model_io/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <new>
#include <nlohmann/json.hpp>
#include <string_view>

#include "core/error.h"
#include "core/lfs_pointer.h"
#include "core/text_file.h"
#include "model/config/json_object.h"
#include "model/file_names.h"
#include "model_io/model_folder.h"

namespace lockstep {
namespace {

constexpr int64_t kMostAdapterConfigBytes = 16 << 20;
constexpr double kPeftRankAndAlpha = 8;

// Read below, or shown by the tensors that the file holds.
constexpr std::string_view kHonouredFields[] = {
    "peft_type",
    "task_type",
    "base_model_name_or_path",
    "revision",
    "r",
    "lora_alpha",
    "rank_pattern",
    "alpha_pattern",
    "use_rslora",
    "use_dora",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "modules_to_save",
    "trainable_token_indices",
    "ensure_weight_tying",
    "init_lora_weights",
    "bias",
    "target_parameters",
};

// These change nothing of a trained model, or serve only a field that is refused. PEFT itself sets
// fan_in_fan_out by the kind of layer.
constexpr std::string_view kIdleFields[] = {
    "peft_version",   "auto_mapping", "inference_mode", "runtime_config",    "lora_dropout",
    "fan_in_fan_out", "eva_config",   "megatron_core",  "qalora_group_size", "merge_weights"};

// The others take a part out of the base model's weights.
constexpr std::string_view kPlainInitialisations[] = {"gaussian", "eva", "orthogonal", "mica",
                                                      "nora"};

}  // namespace

AdapterConfig::AdapterConfig(const std::filesystem::path& folder)
    : file_((folder / kAdapterConfig).string()) {
  refuse_lfs_pointer(file_);
  const std::string contents = read_text_file(file_, kMostAdapterConfigBytes);
  parse_json_object(contents, file_);  // for its refusals
  // Of several patterns the first that matches counts.
  root_ = std::make_shared<const Json>(Json::parse(contents));
  check_fields();
}

const AdapterConfig::Json& AdapterConfig::at(const std::string& key) const {
  static const Json kAbsent;
  return root_->contains(key) ? root_->at(key) : kAbsent;
}

void AdapterConfig::refuse_field(const std::string& key, const std::string& problem) const {
  refuse("{}: {:.100} is {:.200}, {}", file_, key, at(key).dump(), problem);
}

void AdapterConfig::check_fields() const {
  if (at("peft_type") != "LORA") refuse_field("peft_type", "but only LORA is supported");
  if (!at("task_type").is_null() && at("task_type") != "CAUSAL_LM") {
    refuse_field("task_type", "but only CAUSAL_LM is supported");
  }
  if (at("init_lora_weights").is_string() &&
      std::ranges::count(kPlainInitialisations, text("init_lora_weights")) == 0) {
    refuse_field("init_lora_weights",
                 "which changes the base model; merge the adapter in PEFT, or save it with "
                 "path_initial_model_for_weight_conversion");
  }
  for (const auto& item : root_->items()) {
    const bool unset = item.value().empty() || item.value() == false;
    const auto is_in = [&](const auto& list) { return std::ranges::count(list, item.key()) > 0; };
    if (unset || is_in(kHonouredFields) || is_in(kIdleFields)) continue;
    refuse_field(item.key(), "which is not supported; merge the adapter in PEFT");
  }
}

bool AdapterConfig::flag(const std::string& key) const {
  if (!at(key).is_null() && !at(key).is_boolean()) refuse_field(key, "not true or false");
  return at(key) == true;
}

std::string AdapterConfig::text(const std::string& key) const {
  if (at(key).is_null()) return {};
  if (!at(key).is_string()) refuse_field(key, "not text");
  return at(key).get<std::string>();
}

std::vector<std::string> AdapterConfig::names(const std::string& key) const {
  std::vector<std::string> found;
  for (const Json& name : at(key)) {
    if (!name.is_string()) refuse_field(key, "not a list of names");
    found.push_back(name.get<std::string>());
  }
  return found;
}

std::vector<int64_t> AdapterConfig::indices(const std::string& key, const Json& value) const {
  constexpr uint64_t kMostIndex = (1 << 24) - 1;
  std::vector<int64_t> found;
  for (const Json& index : value) {
    if (!index.is_number_unsigned() || index.get<uint64_t>() > kMostIndex) {
      refuse_field(key, "not a list of indices");
    }
    found.push_back(index.get<int64_t>());
  }
  return found;
}

bool AdapterConfig::matches(const std::string& key, const std::string& pattern,
                            const std::string& module) const {
  int error = 0;
  PCRE2_SIZE place = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &place, nullptr),
      pcre2_code_free);
  if (!code) refuse_field(key, "which is not a valid regular expression");
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()),
                                 module.size(), 0, 0, match.get(), nullptr);
  if (result < PCRE2_ERROR_NOMATCH) refuse_field(key, "which takes too long to match");
  return result >= 0;
}

// One text is a regular expression, and a list has the ends of names.
bool AdapterConfig::lists(const std::string& key, const std::string& module) const {
  if (at(key).is_string()) return matches(key, text(key), module);
  return std::ranges::any_of(names(key),
                             [&](const std::string& name) { return names_module(name, module); });
}

bool AdapterConfig::is_in_chosen_layer(const std::string& module) const {
  const std::vector<int64_t> layers = indices("layers_to_transform", at("layers_to_transform"));
  std::vector<std::string> holders = names("layers_pattern");
  std::erase(holders, "");
  if (holders.empty()) holders = {"[^.]*"};
  return layers.empty() || std::ranges::any_of(holders, [&](const std::string& holder) {
           return std::ranges::any_of(layers, [&](int64_t layer) {
             return matches("layers_pattern", fmt::format(R"((.*\.)?{}\.{}\..*)", holder, layer),
                            module);
           });
         });
}

// Without targets PEFT has its own for each family, which the tensors show.
bool AdapterConfig::adapts(const std::string& module) const {
  const Json& targets = at("target_modules");
  const bool any =
      (targets.is_null() && at("target_parameters").empty()) || targets == "all-linear";
  if (lists("exclude_modules", module) || !(any || lists("target_modules", module))) return false;
  const bool by_whole_name = std::find(targets.begin(), targets.end(), module) != targets.end();
  return by_whole_name || is_in_chosen_layer(module);
}

double AdapterConfig::number_for(const std::string& module, const std::string& key,
                                 const std::string& patterns_key) const {
  const Json& patterns = at(patterns_key);
  if (!patterns.is_null() && !patterns.is_object()) refuse_field(patterns_key, "not a map");
  for (const auto& item : patterns.items()) {
    if (!matches(patterns_key, fmt::format(R"((.*\.)?({}))", item.key()), module)) continue;
    if (!item.value().is_number()) refuse_field(patterns_key, "not a map of numbers");
    return item.value().get<double>();
  }
  if (!at(key).is_null() && !at(key).is_number()) refuse_field(key, "not a number");
  return at(key).is_null() ? kPeftRankAndAlpha : at(key).get<double>();
}

int64_t AdapterConfig::rank_of(const std::string& module) const {
  constexpr double kMostRank = 1 << 20;
  const double rank = number_for(module, "r", "rank_pattern");
  if (rank < 1 || rank > kMostRank || rank != std::floor(rank)) {
    refuse("{}: r or rank_pattern gives {} the rank {}", file_, module, rank);
  }
  return std::llround(rank);
}

double AdapterConfig::scale_of(const std::string& module) const {
  const auto rank = static_cast<double>(rank_of(module));
  return number_for(module, "lora_alpha", "alpha_pattern") /
         (flag("use_rslora") ? std::sqrt(rank) : rank);
}

bool AdapterConfig::saves(const std::string& module) const {
  return std::ranges::any_of(names("modules_to_save"),
                             [&](const std::string& name) { return names_module(name, module); });
}

std::vector<int64_t> AdapterConfig::token_indices(const std::string& module,
                                                  bool is_embedding) const {
  const std::string key = "trainable_token_indices";
  if (!at(key).is_object()) return is_embedding ? indices(key, at(key)) : std::vector<int64_t>();
  for (const auto& item : at(key).items()) {
    if (names_module(item.key(), module)) return indices(key, item.value());
  }
  return {};
}

}  // namespace lockstep
