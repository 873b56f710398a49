#pragma once

#include <string>

#include "config/value_kinds.h"

namespace lockstep {

// Any YAML map, kept as the text of a JSON object in the order written.
ValueKind<std::string> json_object();

}  // namespace lockstep
