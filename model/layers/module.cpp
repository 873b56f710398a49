#include "model/layers/module.h"

#include "core/random.h"

namespace lockstep::nn {

Dropout Pass::dropout(uint64_t site) const {
  Dropout own = inputs.dropout;
  own.key = random_bits(own.key, site);
  own.tokens = tensor.own_tokens(own.tokens);
  return own;
}

}  // namespace lockstep::nn
