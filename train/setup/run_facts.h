#pragma once

#include "checkpoint/run_state.h"
#include "config/config.h"
#include "data/loader.h"
#include "job/world.h"

namespace lockstep {

// Collective. `teacher` is its fingerprint. Refuses ranks that have read different data or
// teachers.
RunFacts run_facts(const Config& config, DType precision, const DataLoader& data,
                   const std::string& teacher, World& world);

LoaderOptions loader_options(const Config& config, int rank, int ranks);

}  // namespace lockstep
