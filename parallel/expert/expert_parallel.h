#pragma once

#include <memory>

#include "autograd/expert_group.h"
#include "parallel/comm/communicator.h"

namespace lockstep {

// Dropless dispatch and combine by all-to-all. Rank r of `peers` has experts_of(count, r).
//
// A rank takes its rows in passes of a fixed capacity, of which balanced routing needs one. Only
// that one keeps its activations. The others are dispatched and run again in the backward pass, so
// that imbalance costs time and never memory.
//
// With `reproducible`, each source rank's rows are a pass and a term of the weights' gradient of
// their own, as they are without expert parallelism.
std::unique_ptr<ExpertGroup> make_expert_group(Communicator& peers, bool reproducible);

}  // namespace lockstep
