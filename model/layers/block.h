#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "model/layers/norm.h"

namespace lockstep::nn {

// A block's modules. Any norm may be left out.
struct BlockLayers {
  std::optional<Norm> before_attention;
  std::optional<Norm> after_attention;
  std::optional<Norm> before_mlp;
  std::optional<Norm> after_mlp;
  std::unique_ptr<Sublayer> attention;
  std::unique_ptr<Sublayer> mlp;
};

// h = x + after_attention(attention(before_attention(x)))
// y = h + after_mlp(mlp(before_mlp(h)))
class Block final : public Module {
 public:
  Block(BlockLayers layers, int64_t layer) : layers_(std::move(layers)), layer_(layer) {}

  Var forward(const Pass& pass, Var x) const override;
  void serve_experts(const Pass& pass) const override { layers_.mlp->serve_experts(pass); }
  void list_shapes(StepShapes& shapes) const override;

 private:
  BlockLayers layers_;
  int64_t layer_;
};

}  // namespace lockstep::nn
