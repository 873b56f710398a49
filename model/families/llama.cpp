#include "model/config/config_file.h"
#include "model/family.h"

namespace lockstep {

Family llama_family() {
  return {
      .name = "llama",
      .architecture = "LlamaForCausalLM",
      .fields = {"attention_bias", "mlp_bias"},
      .heads_divide_hidden = true,
      .absent_keys = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
          "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048})",
      .read_config = [](ConfigFile& file) { file.accept_architecture("LLaMAForCausalLM"); },
  };
}

}  // namespace lockstep
