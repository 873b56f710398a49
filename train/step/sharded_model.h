#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/config.h"
#include "model/decoder.h"
#include "model/weight_source.h"
#include "parallel/zero/gradient_metrics.h"
#include "parallel/zero/sharded_state.h"
#include "train/setup/placement.h"

namespace lockstep {

// A step's micro-batches, as a model takes them. This rank runs one in each micro-step, as do all
// ranks with its data rank. Under a pipeline several micro-steps are in flight at once.
struct MicroBatchIterator {
  int64_t micro_batches = 0;  // of the whole step, on all ranks
  // Called once for each micro-step, in order, before its first op. The inputs must stay where they
  // are until `end`, and have ShardedModel::padded_tokens() tokens.
  std::function<const DecoderInputs&(int64_t micro_step)> begin;
  // Called once the micro-step's last op on this rank, backward or forward, is on the stream.
  std::function<void(int64_t micro_step)> end;
  // Called before each micro-step's backward pass, also where this rank has no micro-batch in it.
  std::function<void()> before_backward;
  bool without_adapters = false;  // for a forward pass of the model that LoRA started from
};

// A model spread over the mesh: its state, and the decoder wrapped in sharding, recompute and the
// pipeline's schedule. Every call that is not const is collective.
class ShardedModel {
 public:
  enum class Use : uint8_t { trained, frozen };

  // The model is `model`, not the config's, which gives the rest. Frozen, all its groups are.
  // The config and the placement must outlive it.
  ShardedModel(const Config& config, const ModelOptions& model, const Placement& placement,
               Use use = Use::trained);
  ~ShardedModel();
  ShardedModel(const ShardedModel&) = delete;
  ShardedModel& operator=(const ShardedModel&) = delete;

  ShardedState& state() const;
  // The whole chain's, whichever of them this rank runs.
  const std::vector<Unit>& units() const;
  std::vector<RouterSite> routers() const;
  void fill_frozen(WeightSource& source);

  // The most tokens in a micro-batch, and how many one of `real` tokens is filled up to.
  int64_t token_capacity() const;
  int64_t padded_tokens(int64_t real) const;

  // Whether this rank runs the head, as does every rank of its tensor group.
  bool holds_head() const;
  // True on one of those: the one whose losses count in sums over ranks.
  bool reports_losses() const;

  // These two only give the device work; the host does not wait.
  // Leaves the sum of the micro-batches' gradients in the state.
  void forward_backward(const MicroBatchIterator& batches);
  void evaluate(const MicroBatchIterator& batches);
  // Evaluates, and waits. By unit: the sum of the squares of its output, NaN if one is not finite.
  // The head has no output, and gets 0.
  std::vector<double> output_squares(const MicroBatchIterator& batches);

  // A frozen model's head stays readable from here to release_head(), so that another model's step
  // can use the Weight that this model's last run handed to its head function. It must not run
  // meanwhile. Both do nothing on a rank without the head.
  void hold_head();
  void release_head();

  // The sum over all ranks of int64 values on the device, in host memory. The step's one wait.
  Tensor sum_over_ranks(const Tensor& values);
  // Of the last forward_backward(). After sum_over_ranks() this needs no wait of its own.
  GradientMetrics gradient_metrics() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep
