#pragma once

#include "data/loader.h"
#include "parallel/world.h"
#include "train/checkpoint/run_state.h"
#include "train/options.h"

namespace lockstep {

// Collective. Refuses ranks that have read different data, as from stale local copies.
RunFacts run_facts(const Config& config, DType precision, const DataLoader& data, World& world);

LoaderOptions loader_options(const Config& config, int rank, int ranks);

}  // namespace lockstep
