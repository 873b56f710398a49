#include "model/flops.h"

namespace lockstep {

double training_flops(const ModelShape& shape, int64_t tokens, int64_t attention_pairs) {
  const int64_t queries = shape.num_attention_heads * shape.head_dim;
  const int64_t keys = shape.num_key_value_heads * shape.head_dim;
  const int64_t block_outputs = 2 * queries + 2 * keys + 3 * shape.intermediate_size;
  // The head is a matmul whether it is tied or not; the embedding never is.
  const int64_t per_token =
      shape.hidden_size * (shape.num_hidden_layers * block_outputs + shape.vocab_size);
  const int64_t per_pair = shape.num_hidden_layers * 2 * queries;
  // Two FLOPs a multiply-add, and the backward pass does twice the forward's.
  return 6 * (static_cast<double>(per_token) * static_cast<double>(tokens) +
              static_cast<double>(per_pair) * static_cast<double>(attention_pairs));
}

}  // namespace lockstep
