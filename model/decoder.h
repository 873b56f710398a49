#pragma once

#include <cstdint>
#include <vector>

#include "autograd/ops.h"
#include "model/options.h"
#include "parallel/sharded_units.h"

namespace lockstep {

// One micro-batch on the device, as the ops take it.
struct DecoderInputs {
  View ids;
  View order;
  Documents documents;
  Dropout dropout;  // the step's key, from which each site derives its own
  LossRequest loss;
};

Dropout make_dropout(double probability, uint64_t key, const View& tokens);

// A Llama decoder as a chain of units: the embedding, each block, the head with the loss. It knows
// nothing of sharding or recompute, which wrap its units from outside.
class Decoder {
 public:
  // `state` holds parameter_groups(shape). No document is longer than `longest`.
  Decoder(const ModelShape& shape, int64_t longest, ShardedState& state);

  const std::vector<Unit>& units() const { return units_; }
  // Units 1 to block_count() are the blocks.
  size_t block_count() const { return blocks_.size(); }
  // `inputs` must outlive the backward pass.
  Function function(size_t unit, const DecoderInputs& inputs) const;

 private:
  struct Projection {
    Weight weight;
    Weight bias;
  };
  struct Block {
    Weight attention_norm;
    Projection qkv;
    Projection out;
    Weight mlp_norm;
    Projection gate_up;
    Projection down;
  };

  Var embed(Tape& tape, const DecoderInputs& inputs) const;
  Var block(Tape& tape, const Var& x, size_t layer, const DecoderInputs& inputs) const;
  Var attend(Tape& tape, const Var& x, const Block& weights, const Documents& documents) const;
  Var head(Tape& tape, const Var& x, const DecoderInputs& inputs) const;

  int64_t head_size_;
  float epsilon_;
  Tensor rope_table_;
  Weight embedding_;
  std::vector<Block> blocks_;
  Weight final_norm_;
  Weight head_;
  std::vector<Unit> units_;
};

}  // namespace lockstep
