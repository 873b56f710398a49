#include "model/config/config_file.h"
#include "model/family.h"

namespace lockstep {
namespace {

std::optional<ShapeFault> check_phi3(const ModelShape& shape) {
  if (!shape.rope_scaling || shape.rope_scaling->type == "ntk") return std::nullopt;
  if (shape.rope_scaling->type != "longrope") {
    return ShapeFault{"rope_scaling", "must be of type longrope or ntk in the family phi3"};
  }
  if (shape.head_dim * shape.num_attention_heads == shape.hidden_size) return std::nullopt;
  return ShapeFault{"head_dim", "must be hidden_size / num_attention_heads under longrope"};
}

// The first Phi-3 models had other names for longrope.
void read_phi3_config(ConfigFile& file) {
  nlohmann::json rope = file.at("rope_scaling");
  for (const char* key : {"type", "rope_type"}) {
    if (rope.contains(key) && (rope[key] == "su" || rope[key] == "yarn")) rope[key] = "longrope";
  }
  file.set("rope_scaling", rope);
}

}  // namespace

Family phi3_family() {
  return {
      .name = "phi3",
      .architecture = "Phi3ForCausalLM",
      .fields = {"sliding_window", "partial_rotary_factor"},
      .defaults = R"({"rms_norm_eps": 1e-5})",
      .check = check_phi3,
      .absent_keys = R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
          "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 4096,
          "original_max_position_embeddings": 4096})",
      .read_config = read_phi3_config,
      .renames = {{".q_proj", ".qkv_proj"},
                  {".k_proj", ".qkv_proj"},
                  {".v_proj", ".qkv_proj"},
                  {".up_proj", ".gate_up_proj"},
                  {".gate_proj", ".gate_up_proj"}},
  };
}

}  // namespace lockstep
