#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/rows.h"
#include "train/objectives/objective.h"
#include "train/step/router_balance.h"
#include "train/step/sharded_model.h"

namespace lockstep {

// Sums over a whole batch, with the same bits on every rank. NaN if a term was not finite.
struct BatchSums {
  double loss = 0;
  std::vector<double> metrics;  // of Objective::metric_names()
  // This rank's alone, and only if it reports losses: each document's summed loss, or its pair's.
  std::vector<double> document_losses;
};

// Runs a batch through the frozen model, if the objective has one, and then through the trained
// one. Each call is collective and waits for the device once.
class StepRunner {
 public:
  struct Training {
    double dropout;
    uint64_t dropout_key;
    float gradient_scale;
    RouterBalance* balance;  // null for a dense model
  };

  // `frozen` may be `model` itself, which then runs without its adapters.
  StepRunner(const Objective& objective, ShardedModel& model, ShardedModel* frozen = nullptr);

  // Leaves the gradient of gradient_scale * the summed loss in the model's state.
  BatchSums forward_backward(const StepBatch& batch, const Training& training) {
    return run(batch, training);
  }
  // Forward only, without dropout.
  BatchSums evaluate(const StepBatch& batch) { return run(batch, std::nullopt); }
  // See ShardedModel::output_squares.
  std::vector<double> output_squares(const StepBatch& batch);

 private:
  class MicroBatchCache;

  BatchSums run(const StepBatch& batch, const std::optional<Training>& training);
  std::vector<FrozenOutput> run_frozen(const StepBatch& batch, MicroBatchCache& cache);
  void count_expert_loads(const StepBatch& batch, const Training& training, MicroBatchCache& cache);
  std::vector<double> by_document(const StepBatch& batch, const std::vector<Tensor>& losses) const;

  const Objective& objective_;
  ShardedModel& model_;
  ShardedModel* frozen_;
};

}  // namespace lockstep
