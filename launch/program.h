#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "parallel/world.h"

namespace lockstep {

// Else a file or socket would take a closed stream's number, and receive the messages.
void occupy_closed_streams();

// Collective: all that `lockstep WORDS...` does. Returns the exit status, unless an error aborts
// the world.
int run_program(const std::vector<std::string>& words, World& world,
                std::chrono::steady_clock::time_point launched);

}  // namespace lockstep
