#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace lockstep {

// A PEFT adapter_config.json. Modules go by their names in transformers:
// "model.layers.0.self_attn.q_proj".
class AdapterConfig {
 public:
  // Refuses by name a field that is set and that merging would not honour.
  explicit AdapterConfig(const std::filesystem::path& folder);

  // A folder or a name on the hub; empty if there is none.
  std::string base() const { return text("base_model_name_or_path"); }
  std::string revision() const { return text("revision"); }

  bool adapts(const std::string& module) const;
  int64_t rank_of(const std::string& module) const;
  double scale_of(const std::string& module) const;
  bool uses_dora() const { return flag("use_dora"); }

  // Whether the module has a trained copy, which no other module shares.
  bool saves(const std::string& module) const;
  // Whether a tied head follows the embedding's copy and adapter.
  bool keeps_tie() const { return flag("ensure_weight_tying"); }
  std::vector<int64_t> token_indices(const std::string& module, bool is_embedding) const;

 private:
  using Json = nlohmann::ordered_json;

  const Json& at(const std::string& key) const;
  [[noreturn]] void refuse_field(const std::string& key, const std::string& problem) const;
  void check_fields() const;
  bool flag(const std::string& key) const;
  std::string text(const std::string& key) const;
  std::vector<std::string> names(const std::string& key) const;
  std::vector<int64_t> indices(const std::string& key, const Json& value) const;
  bool matches(const std::string& key, const std::string& pattern, const std::string& module) const;
  bool lists(const std::string& key, const std::string& module) const;
  bool is_in_chosen_layer(const std::string& module) const;
  double number_for(const std::string& module, const std::string& key,
                    const std::string& patterns_key) const;

  std::string file_;
  std::shared_ptr<const Json> root_;
};

}  // namespace lockstep
