#include "model/config/config_file.h"
#include "model/family.h"
#include "model/layers/transformer.h"

namespace lockstep {

Family qwen2_family() {
  return {
      .name = "qwen2",
      .architecture = "Qwen2ForCausalLM",
      .build = [](nn::Model& model) { nn::add_llama_like(model, {.unbiased_output = true}); },
      .fields = {"sliding_window", "max_window_layers", "layer_types"},
      .defaults = R"({"attention_bias": true})",
      .absent_keys = R"({"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
          "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 32768,
          "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28})",
      .read_config = read_window_switch,
      .write_config = write_window_switch,
  };
}

}  // namespace lockstep
