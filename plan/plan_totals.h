#pragma once

#include <cstdint>

#include "model/flops.h"
#include "plan/plan.h"

namespace lockstep {

// What follows from a plan's counts. Sizes are bytes; those of a rank are the largest of any.
struct PlanTotals {
  explicit PlanTotals(const Plan& plan);

  int64_t parameters = 0;
  int64_t trained_parameters = 0;

  MemoryParts memory;   // of the rank with the highest peak, but `state`, which is the largest
  int64_t buffers = 0;  // the rest of that peak: weights and gradients in flight, staged batches

  int64_t tokens_per_step = 0;
  Flops flops_per_token;  // a teacher's or reference's forward pass included
  double computed_flops = 0;
  double mfu = 0;  // at the estimated step time

  Traffic sent;
  std::array<Traffic, kAxisCount> sent_by_axis{};
  int64_t out_of_node = 0;  // if all its ranks sent as much as the busiest
  int64_t offload_traffic = 0;

  int64_t kv_cache_per_token = 0;
  int64_t checkpoint = 0;
  int64_t checkpoint_copy = 0;  // on the host, for saving in the background
  int64_t node_host = 0;        // the host memory that a node's ranks need
  int64_t node_host_with_copies = 0;
  int64_t model_folder = 0;
  int64_t disk = 0;
};

}  // namespace lockstep
