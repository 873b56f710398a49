#pragma once

#include "launch/command.h"

namespace lockstep {

Command selfcheck_command();

}  // namespace lockstep
