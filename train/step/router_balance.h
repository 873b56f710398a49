#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "autograd/router_hook.h"
#include "config/train_options.h"
#include "data/rows.h"
#include "monitor/expert_load.h"
#include "train/step/context_part.h"
#include "train/step/sharded_model.h"

namespace lockstep {

// Of a whole step, with the same bits on every rank.
struct RouterMetrics {
  std::vector<std::pair<std::string, double>> losses;  // by their names in metrics.jsonl
  ExpertLoad load;
};

// Load balancing for a mixture of experts: the auxiliary loss, the router z-loss and the update of
// the routers' biases. Each is a function of the step's data alone. Experts' loads are counted in
// integers over all ranks and micro-batches, so the layout changes no bit of their gradients.
class RouterBalance {
 public:
  // Refuses a bias update that has no bias to move. `sharded` must outlive it.
  RouterBalance(const BalanceOptions& options, const ModelOptions& model, int64_t seq_len,
                ShardedModel& sharded);
  ~RouterBalance();
  RouterBalance(const RouterBalance&) = delete;
  RouterBalance& operator=(const RouterBalance&) = delete;

  void begin_step(const StepBatch& batch, double loss_scale);

  // The auxiliary loss's gradient may need the whole step's loads. Unless every forward pass comes
  // before the first backward pass, a forward pass that only counts must then go first.
  bool needs_counting_pass(const StepBatch& batch) const;
  // For one micro-batch's DecoderInputs, until end_micro_batch(). Null on ranks that need none.
  RouterHook* begin_micro_batch(int64_t micro_step, const MicroBatch& rows, bool only_counts,
                                const ContextPart* part = nullptr);
  void end_micro_batch(int64_t micro_step);
  // Collective, once all tokens are counted and before any backward pass. It may be repeated.
  void before_backward();

  // Collective, and waits for the device.
  RouterMetrics end_step();
  // With the optimizer's update: moves each bias against its expert's excess load in that step.
  void update_biases();

 private:
  class Hook;

  bool needs_step_loads() const { return aux_coef_ > 0 && scope_ != AuxLossScope::row; }
  void all_reduce_loads();

  ShardedModel& model_;
  Backend& backend_;
  std::vector<RouterSite> routers_;
  int64_t experts_;
  int64_t top_k_;
  int64_t seq_len_;
  AuxLossScope scope_;
  double aux_coef_;
  double z_coef_;
  float bias_rate_;

  Tensor loads_;       // int64 [routers, experts]: this rank's, until they are summed
  Tensor host_loads_;  // those of the last end_step()
  Tensor bias_steps_;  // fp32 [routers, experts], on the host
  Tensor bins_;        // exact sums: the auxiliary loss, the z-loss, then each router's entropy
  bool loads_are_summed_ = false;
  double tokens_ = 0;
  double term_scale_ = 0;  // the derivative of a scaled mean by one token's term in one layer
  std::map<int64_t, std::unique_ptr<Hook>> hooks_;  // by micro-step
  std::vector<Tensor> pinned_;                      // held until the host has waited
};

}  // namespace lockstep
