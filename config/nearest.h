#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// How many letters must be added, dropped, changed or swapped with a neighbour. Case, and the
// difference between - and _, do not count.
int64_t typing_distance(std::string_view typed, std::string_view meant);

// The first of the candidates at the least distance. There is at least one.
const std::string& nearest(std::string_view typed, std::span<const std::string> candidates);

}  // namespace lockstep
