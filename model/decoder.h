#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/decoder_block.h"
#include "model/decoder_inputs.h"
#include "model/options.h"
#include "parallel/zero/sharded_units.h"

namespace lockstep {

// The embedding, each block, then the head with the loss, over parameter_groups(options).
std::vector<Unit> decoder_units(const ModelOptions& options);

// A decoder of any family as a chain of units. It knows nothing of sharding, pipelines or
// recompute, which wrap its units from outside. Between two units passes one tensor: this rank's
// tokens of the residual stream.
class Decoder {
 public:
  // `state` holds this rank's parameter_groups(options). No position reaches `longest`.
  Decoder(const ModelOptions& options, int64_t longest, ShardedState& state);

  const std::vector<Unit>& units() const { return units_; }
  // Which block a unit is, from 0. None for the embedding and the head.
  std::optional<int64_t> layer_of(size_t unit) const;

  // `inputs` must outlive the backward pass.
  Function function(size_t unit, const DecoderInputs& inputs) const;

 private:
  struct Layers {
    Weight embedding;
    Weight positions;  // learned, or else there is a RoPE table
    std::vector<DecoderBlock> blocks;
    Norm final_norm;
    Weight head;
  };

  Layers find_layers(const ModelOptions& options, ShardedState& state, bool with_lora) const;
  Var embed(Tape& tape, const Layers& layers, const DecoderInputs& inputs) const;
  Var head(Tape& tape, const Layers& layers, const Var& x, const DecoderInputs& inputs) const;
  RopeCache angles(Tape& tape, const DecoderInputs& inputs) const;

  ModelShape shape_;
  TensorGroup peers_;
  std::vector<Unit> units_;
  Layers layers_;
  Layers without_adapters_;
  VocabularySplit split_;  // this rank's share of the embedding and the head
  int64_t first_position_ = 0;
  Tensor rope_table_;
};

}  // namespace lockstep
