#include "model/config/config_file.h"
#include "model/family.h"

namespace lockstep {

// A Llama in which some layers have no RoPE.
Family smollm3_family() {
  return {
      .name = "smollm3",
      .architecture = "SmolLM3ForCausalLM",
      .is_sliding = [](const ModelShape& shape, int64_t layer) { return !shape.has_rope(layer); },
      .fields = {"attention_bias", "mlp_bias", "sliding_window", "layer_types", "no_rope_layers",
                 "no_rope_layer_interval"},
      .defaults =
          R"({"tie_word_embeddings": true, "rope_theta": 2e6, "no_rope_layer_interval": 4})",
      .absent_keys = R"({"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008,
          "num_hidden_layers": 36, "num_attention_heads": 16, "max_position_embeddings": 32768,
          "num_key_value_heads": 4})",
      .read_config = read_window_switch,
      .write_config = write_window_switch,
  };
}

}  // namespace lockstep
