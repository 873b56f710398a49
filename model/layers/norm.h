#pragma once

#include <cstdint>
#include <optional>

#include "model/layers/model.h"

namespace lockstep::nn {

struct NormOptions {
  bool layer_norm = false;  // or else RMSNorm
  bool bias = false;
  bool zero_centered = false;    // multiplies by 1 + weight, as Gemma does
  std::optional<float> epsilon;  // by default the shape's
};

class Norm {
 public:
  // A size of 0 is the hidden size.
  explicit Norm(const Scope& scope, const NormOptions& options = {}, int64_t size = 0);

  Var operator()(const Pass& pass, const Var& x) const { return norm(pass.tape, x, weights(pass)); }
  // For the ops that have a norm fused in.
  NormWeights weights(const Pass& pass) const;

 private:
  NormOptions options_;
  float epsilon_;
  Handle weight_;
  Handle bias_;
};

}  // namespace lockstep::nn
