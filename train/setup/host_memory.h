#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "job/world.h"

// The memory of a node, which its ranks share. `root` is where /proc and /sys lie.
namespace lockstep {

// The most memory that this process and those beside it can ever have, swap included.
struct HostMemory {
  int64_t bytes = 0;
  std::string owner;  // the control group that sets the limit; empty for the machine itself
};

HostMemory host_memory(const std::filesystem::path& root = "/");

// Collective: why this rank's machine or control group can never hold what its ranks need, or
// nothing. Swap cannot hold `pinned` memory.
std::string host_shortage(int64_t needed, bool pinned, World& world,
                          const std::filesystem::path& root = "/");

// Collective: whether every node has room, without swap and beside all that it holds just now, for
// its ranks' `planned` bytes and a `copy` more.
bool has_room_for_copy(int64_t planned, int64_t copy, World& world,
                       const std::filesystem::path& root = "/");

}  // namespace lockstep
