#pragma once

#include <cstdint>
#include <vector>

#include "core/text.h"
#include "plan/plan.h"

namespace lockstep {

// Plans of a few layouts whose peak, with the hardware's reserve, is at most `memory`, the advised
// one first. That is the fastest, unless another is nearly as fast and relies less on the network
// and the host. It varies the ZeRO stage, offload, recompute, the micro-batch and the context and
// expert degrees; with `any_layout` also the tensor and pipeline degrees, interleaving and the
// shard group. If none fits it refuses, and says what the smallest needs.
std::vector<Plan> best_that_fit(Config config, const Cluster& cluster, int64_t memory,
                                bool any_layout, const Notify& notify);

}  // namespace lockstep
