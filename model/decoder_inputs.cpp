#include "model/decoder_inputs.h"

#include "core/random.h"
#include "parallel/tensor/tensor_group.h"

namespace lockstep {

Dropout make_dropout(double probability, uint64_t key, const View& tokens) {
  return {static_cast<uint32_t>(probability * 0x1p32), static_cast<float>(1 / (1 - probability)),
          key, tokens};
}

Dropout dropout_at(Dropout dropout, uint64_t site, const TensorGroup& peers) {
  dropout.key = random_bits(dropout.key, site);
  dropout.tokens = peers.own_tokens(dropout.tokens);
  return dropout;
}

}  // namespace lockstep
