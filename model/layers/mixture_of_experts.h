#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/layers/expert_linear.h"
#include "model/layers/feed_forward.h"

namespace lockstep::nn {

struct MixtureOptions {
  RouterScore score = RouterScore::softmax;
  bool balancing_bias = false;  // added to the scores only to choose the experts
  std::string shared_expert;    // its name, if every token also passes through one
  bool gated_shared_expert = false;
};

// A router sends each token to a few of many SwiGLU MLPs, and weighs their outputs. The shape gives
// the counts, the sizes and the rest of the routing rule. Tensor ranks each route all tokens and
// split every expert's width. Expert ranks each hold some of the experts.
class MixtureOfExperts final : public Sublayer {
 public:
  explicit MixtureOfExperts(const Scope& scope, const MixtureOptions& options = {});

  Var forward(const Pass& pass, Var x) const override;
  void serve_experts(const Pass& pass) const override;
  void list_shapes(StepShapes& shapes) const override;

 private:
  RoutedExperts routed_experts(const Pass& pass) const;
  Var term(const Pass& pass, Var x) const;
  Var shared_expert(const Pass& pass, const FeedForward& mlp, const Var& x) const;

  const ModelShape& shape_;
  int64_t layer_;
  RouterScore score_;
  Handle router_;
  Handle bias_;
  ExpertLinear up_;  // with the gate
  ExpertLinear down_;
  std::optional<FeedForward> shared_;
  Handle shared_gate_;
};

}  // namespace lockstep::nn
