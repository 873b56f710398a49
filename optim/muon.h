#pragma once

#include <memory>

#include "optim/optimizer.h"
#include "optim/optimizer_states.h"
#include "optim/options.h"
#include "optim/whole_matrices.h"

namespace lockstep {

// torch.optim.Muon, on the matrices of the parameters that pass the filter.
std::unique_ptr<Optimizer> make_muon(const OptimOptions& options, const ShardedState& state,
                                     OptimizerStates& states, const ParameterFilter& filter,
                                     const FlatsOnTensorRank& flats_on);

}  // namespace lockstep
