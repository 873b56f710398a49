#pragma once

#include <cstdint>

#include "autograd/expert_group.h"
#include "autograd/fp8_projection.h"
#include "kernels/tunable_kernels.h"
#include "model/decoder_inputs.h"
#include "parallel/tensor/tensor_group.h"

// The layers that families are made of. A module declares its parameters in its constructor, keeps
// their handles, and serves training and generation alike.
namespace lockstep::nn {

// A declared parameter, or several neighbours that serve as one matrix. A default one is "none".
struct Handle {
  const Weight* weight = nullptr;
  const Weight* without_adapters = nullptr;  // in the model that LoRA started from
};

// One forward pass of one micro-batch.
struct Pass {
  Tape& tape;
  const DecoderInputs& inputs;
  const TensorGroup& tensor;
  ExpertGroup& experts;
  bool without_adapters = false;
  Fp8Context* fp8 = nullptr;  // none unless the products are in FP8

  Weight operator[](const Handle& handle) const {
    const Weight* weight = without_adapters ? handle.without_adapters : handle.weight;
    return weight == nullptr ? Weight() : *weight;
  }
  Pass on(Tape& other) const { return {other, inputs, tensor, experts, without_adapters, fp8}; }
  // That of one place in the model, for this rank's tokens of the residual stream.
  Dropout dropout(uint64_t site) const;
};

class Module {
 public:
  virtual ~Module() = default;

  // `x` comes by value, so that a module can free it as soon as it has served.
  virtual Var forward(const Pass& pass, Var x) const = 0;
  // In place of forward() on a rank with no micro-batch, whose experts still get others' tokens.
  virtual void serve_experts(const Pass& /*pass*/) const {}
  // Adds the shapes of its matmuls and its attention, which a GPU tunes its kernels for.
  virtual void list_shapes(StepShapes& /*shapes*/) const {}
};

// Attention or an MLP. Under tensor parallelism it takes this rank's tokens, works on all, and
// gives the ranks' sum for its own. Its last bias is left to the block, which adds it after the
// sum.
class Sublayer : public Module {
 public:
  virtual Handle output_bias() const { return {}; }
  // Whether it can run on a part of the tokens, knowing nothing of the others.
  virtual bool runs_in_chunks() const { return false; }
};

}  // namespace lockstep::nn
