#pragma once

#include "launch/command.h"

namespace lockstep {

Command train_command();

}  // namespace lockstep
