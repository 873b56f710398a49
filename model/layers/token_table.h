#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "model/layers/model.h"

namespace lockstep::nn {

// A matrix with a row for each token: the embedding or the head. Tensor ranks divide its rows.
// Under LoRA, the rows of lora.trainable_token_indices are trained apart and laid over it.
class TokenTable {
 public:
  TokenTable(Model& model, const std::string& name);

  // For a tied head.
  void share_with_this_unit(Model& model) const;
  Weight weight(const Pass& pass) const;
  int64_t first_id() const { return first_id_; }

 private:
  Handle table_;
  Handle rows_;
  std::span<const int64_t> row_ids_;
  int64_t first_id_ = 0;
};

}  // namespace lockstep::nn
