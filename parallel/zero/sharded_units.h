#pragma once

#include <span>
#include <string>
#include <vector>

#include "autograd/tape.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/zero/gradient_reducer.h"
#include "parallel/zero/weight_gatherer.h"

namespace lockstep {

// The units [first, end) of a chain: one pipeline stage.
struct UnitRange {
  size_t first = 0;
  size_t end = 0;
};

// By flat parameter: what a rank with these chunks of the chain has to do with it.
std::vector<StageOwnership> stage_ownership(std::span<const Unit> units,
                                            std::span<const UnitRange> chunks, size_t flat_count);

// Wraps a model's units, so that each finds its weights there and its gradients taken care of.
class ShardedUnits {
 public:
  // `units` is the whole chain, and `chunks` what this rank runs of it.
  ShardedUnits(std::vector<Unit> units, std::vector<UnitRange> chunks, ShardedState& state,
               bool reproducible);

  ShardedState& state() const { return state_; }
  const std::vector<UnitRange>& chunks() const { return chunks_; }

  // Every rank of the stage then carries out these actions, each on all units of its chunk.
  void expect(std::span<const Instruction> instructions);
  // Around a step with backward passes.
  void begin_gradient(int64_t micro_batches);
  void end_gradient();
  GradientMetrics gradient_metrics() const { return meter_.metrics(); }

  // A rank with no micro-batch in this micro-step passes a function that does nothing.
  Function sharded(size_t unit, int64_t micro_step, Function function);

  // Between steps: keeps a unit's weights gathered, until reshard().
  void unshard(size_t unit);
  void reshard() { gatherer_.reshard(); }

 private:
  GradientReducer& reducer_of(const ShardedParameter& flat) {
    return flat.layout.expert ? expert_reducer_ : dense_reducer_;
  }
  Tensor backward(size_t unit, int64_t micro_step, Tape& tape, Tensor output_gradient);

  std::vector<Unit> units_;
  std::vector<UnitRange> chunks_;
  // By flat parameter: its first user here, whose backward pass comes last.
  std::vector<size_t> owners_;
  ShardedState& state_;
  WeightGatherer gatherer_;
  GradientMeter meter_;
  // Two, so that a block's experts need not wait for the sum of its other weights.
  GradientReducer dense_reducer_;
  GradientReducer expert_reducer_;
};

}  // namespace lockstep
