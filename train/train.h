#pragma once

#include <cstdint>

#include "core/clock.h"
#include "parallel/world.h"
#include "train/options.h"

namespace lockstep {

enum class Outcome : uint8_t { finished, stopped };

// Collective: trains from the start, or from the run's newest good checkpoint. `launched` is when
// the process began, which train.max_minutes counts from. Bad input throws; a failure
// once the run is under way ends the job through World::abort.
Outcome train(const Config& config, World& world, Clock::time_point launched);

}  // namespace lockstep
