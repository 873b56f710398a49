#pragma once

#include "launch/command.h"

namespace lockstep {

Command export_command();

}  // namespace lockstep
