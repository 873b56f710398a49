#pragma once

#include <memory>

#include "optim/optimizer.h"
#include "optim/optimizer_states.h"
#include "optim/options.h"

namespace lockstep {

// torch.optim.AdamW, on the parameters that pass the filter.
std::unique_ptr<Optimizer> make_adamw(const OptimOptions& options, const ShardedState& state,
                                      OptimizerStates& states, const ParameterFilter& filter);

}  // namespace lockstep
