#pragma once

#include "launch/command.h"

namespace lockstep {

Command batch_command();

}  // namespace lockstep
