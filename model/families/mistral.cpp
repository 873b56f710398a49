#include "model/config/config_file.h"
#include "model/family.h"

namespace lockstep {

Family mistral_family() {
  return {
      .name = "mistral",
      .architecture = "MistralForCausalLM",
      .fields = {"sliding_window"},
      .absent_keys = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
          "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 131072,
          "num_key_value_heads": 8, "sliding_window": 4096})",
      // transformers would take a Mistral with these for another model.
      .read_config = [](ConfigFile& file) { file.allow_only("layer_types", nullptr); },
  };
}

}  // namespace lockstep
