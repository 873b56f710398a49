#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/decoder_inputs.h"
#include "model/find_weight.h"
#include "model/options.h"
#include "parallel/tensor/tensor_group.h"
#include "parallel/zero/sharded_state.h"

namespace lockstep {

// Where a micro-batch's tokens find their RoPE angles. No table with learned positions.
struct RopeCache {
  View rows;
  View table;
};

// Attention and an MLP, each behind a norm and added to the residual stream. What it is made of
// follows from the parameters that it finds, and it counts its heads from them too, so that it can
// be given only some.
class DecoderBlock {
 public:
  DecoderBlock(const ModelOptions& options, int64_t layer, const WeightGroups& weights,
               TensorGroup peers);

  Var run(Tape& tape, const Var& x, const DecoderInputs& inputs, const RopeCache& angles) const;

 private:
  // One or more projections of the same input.
  struct Projection {
    Weight weight;
    Weight bias;
    Adapters adapters;
    double dropout = 0;  // of those

    Var operator()(Tape& tape, const Var& x, const DecoderInputs& inputs) const;
  };
  // Queries, and keys with values, that pass through narrow vectors.
  struct Latent {
    Projection q_down;  // none if q_up takes the block's input
    Norm q_norm;
    Projection q_up;
    Projection kv_down;  // to the latent, and the one rotated key that all heads share
    Norm kv_norm;
    Projection kv_up;
  };

  Var attend(Tape& tape, const Var& x, const DecoderInputs& inputs, const RopeCache& angles) const;
  Var attend_through_latent(Tape& tape, const Var& x, const DecoderInputs& inputs,
                            const RopeCache& angles) const;
  Var feed_forward(Tape& tape, Var x, const DecoderInputs& inputs) const;

  int64_t layer_;
  TensorGroup peers_;
  Heads heads_;
  float scale_;
  int64_t window_;
  bool interleaved_;
  std::optional<GeluForm> gelu_;  // or else SwiGLU

  Norm attention_norm_;
  Projection qkv_;
  Norm q_norm_;
  Norm k_norm_;
  std::optional<Latent> latent_;  // in place of the three above
  Projection out_;
  Norm mlp_norm_;
  Projection up_;
  Projection down_;
  // Added with the residual, after the sum over the parts of a split projection.
  Weight out_bias_;
  Weight down_bias_;
};

}  // namespace lockstep
