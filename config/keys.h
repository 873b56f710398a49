#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "config/value_kinds.h"

namespace lockstep {

// Every key, in the order of a resolved config. They read into and write from `config`.
std::vector<Key> keys_of(Config& config);

std::vector<std::string> key_names();

}  // namespace lockstep
