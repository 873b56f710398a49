#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "parallel/world.h"

namespace lockstep {

// Collective: what the lowest rank that has something to say says, or nothing.
std::string first_word(World& world, std::string_view mine);

// Collective: does each rank's `work`. If it throws anywhere, every rank throws the first such
// rank's error, so that all take the same way from here.
void together(World& world, const std::function<void()>& work);

// Collective: the same for work that only the root does. Every rank gets its result.
std::string on_root(World& world, const std::function<std::string()>& work);

}  // namespace lockstep
