#include "model/family.h"

namespace lockstep {

Family olmo2_family() {
  return {
      .name = "olmo2",
      .architecture = "Olmo2ForCausalLM",
      .fields = {"attention_bias"},
      .defaults = R"({"rms_norm_eps": 1e-5})",
      .absent_keys = R"({"vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008,
          "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048})",
  };
}

}  // namespace lockstep
