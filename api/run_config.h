#pragma once

#include <lockstep/lockstep.h>

#include "config/config.h"

namespace lockstep {

struct RunConfig::State {
  Config config;
};

}  // namespace lockstep
