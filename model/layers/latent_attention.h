#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/layers/linear.h"
#include "model/layers/norm.h"

namespace lockstep::nn {

// Multi-head latent attention (MLA): keys and values, and queries too if the shape has a
// q_lora_rank, pass through narrow vectors.
class LatentAttention final : public Sublayer {
 public:
  explicit LatentAttention(const Scope& scope);

  Var forward(const Pass& pass, Var x) const override;
  Handle output_bias() const override { return out_.bias(); }
  void list_shapes(StepShapes& shapes) const override;

 private:
  struct Bottleneck {
    Linear down;
    Norm norm;
  };

  static std::optional<Bottleneck> query_bottleneck(const Scope& scope);
  Var attend(const Pass& pass, const Var& x) const;

  const ModelShape& shape_;
  int64_t layer_;
  int64_t rank_;
  std::optional<Bottleneck> q_;
  Linear q_up_;
  Bottleneck kv_;  // its projection also makes the one rotated key that all heads share
  Linear kv_up_;
  Linear out_;
  Heads heads_;  // this rank's
  const RotaryEmbedding& rope_;
  Scores scores_;
  std::vector<int64_t> mlp_widths_;
};

}  // namespace lockstep::nn
