#include "model/family.h"

namespace lockstep {

Family gemma2_family() {
  return {
      .name = "gemma2",
      .architecture = "Gemma2ForCausalLM",
      .fields = {"attention_bias", "sliding_window", "layer_types", "query_pre_attn_scalar",
                 "attn_logit_softcapping", "final_logit_softcapping"},
      .defaults = R"({"tie_word_embeddings": true, "hidden_act": "gelu_new", "sliding_window": 4096,
          "sliding_window_pattern": 2, "attn_logit_softcapping": 50,
          "final_logit_softcapping": 30})",
      .heads_divide_hidden = true,
      .absent_keys = R"({"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
          "num_hidden_layers": 26, "num_attention_heads": 8, "max_position_embeddings": 8192,
          "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256})",
      .config_keys = {{"hidden_act", "hidden_activation"}},
  };
}

}  // namespace lockstep
