#pragma once

#include <cstdint>
#include <optional>

#include "data/rows.h"
#include "model/decoder.h"
#include "train/options.h"

namespace lockstep {

// Sums over a whole batch, with the same bits on every rank. NaN if a term was not finite.
struct BatchSums {
  double loss = 0;
  double gradient_squares = 0;
};

// Runs a batch through the sharded model. Each call is collective and waits for the device once.
class StepRunner {
 public:
  StepRunner(const Config& config, ShardedState& state);

  // Leaves the gradient of gradient_scale * the summed loss in the state.
  BatchSums differentiate(const StepBatch& batch, int64_t step, float gradient_scale);
  // Forward only, without dropout.
  BatchSums evaluate(const StepBatch& batch) { return run(batch, std::nullopt); }

 private:
  struct Training {
    uint64_t dropout_key;
    float gradient_scale;
  };
  struct Pass;

  BatchSums run(const StepBatch& batch, const std::optional<Training>& training);
  void forward(Pass& pass, const StepBatch& batch, int64_t round,
               const std::optional<Training>& training);
  Function with_recompute(size_t unit, Function function) const;
  BatchSums sum_over_ranks(const Tensor& bins);

  const Config& config_;
  Backend& backend_;
  Communicator& communicator_;
  TapeContext context_;
  Decoder decoder_;
  ShardedUnits units_;
};

}  // namespace lockstep
