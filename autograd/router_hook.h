#pragma once

#include <cstdint>

#include "kernels/expert_arguments.h"

namespace lockstep {

// Stands between the routers of one micro-batch and their kernels, so that training can measure the
// load and add the gradients of the auxiliary losses. The model needs to know of neither.
class RouterHook {
 public:
  virtual ~RouterHook() = default;

  // In place of Kernels::route. Returns what to pass as ExpertSort::loads, which is nothing when
  // recompute repeats a layer.
  virtual View route(int64_t layer, const Routing& routing) = 0;
  // In place of Kernels::route_backward. The hook sets dprobabilities and dz_loss.
  virtual void route_backward(int64_t layer, const Routing& routing,
                              RoutingGradients gradients) = 0;
};

}  // namespace lockstep
