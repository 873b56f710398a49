#pragma once

#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "job/world.h"

namespace lockstep {

// Collective: every rank's values, in the order of the ranks.
template <typename T>
requires std::is_trivially_copyable_v<T> std::vector<T> gather_all(std::span<const T> mine,
                                                                   World& world) {
  std::vector<T> all;
  for (const std::string& bytes :
       world.all_gather({reinterpret_cast<const char*>(mine.data()), mine.size_bytes()})) {
    if (bytes.empty()) continue;
    const size_t first = all.size();
    all.resize(first + bytes.size() / sizeof(T));
    std::memcpy(&all[first], bytes.data(), bytes.size());
  }
  return all;
}

// Collective: one value of each rank.
template <typename T>
std::vector<T> gather_each(const T& mine, World& world) {
  return gather_all(std::span(&mine, 1), world);
}

}  // namespace lockstep
