#pragma once

#include <cstdint>

#include "plan/plan.h"

namespace lockstep {

// The plan with the shortest estimated step among those whose peak, with the hardware's reserve, is
// at most `memory`. It varies the ZeRO stage, offload, recompute and the micro-batch; with
// `any_layout` also the tensor and pipeline degrees and the shard group. If none fits it refuses,
// and says what the smallest needs.
Plan fastest_that_fits(Config config, const Cluster& cluster, int64_t memory, bool any_layout);

}  // namespace lockstep
