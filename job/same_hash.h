#pragma once

#include <string>
#include <string_view>

#include "core/error.h"
#include "job/agreement.h"

namespace lockstep {

// Collective. Refuses ranks that have read different things under one name.
inline void require_same_on_all_ranks(std::string_view name, std::string_view hash, World& world) {
  const std::string roots = world.from_root(hash);
  run_collectively(world, [&] {
    if (hash == roots) return;
    refuse("{} reads differently on rank {} ({}) and on rank 0; every node needs the same files",
           name, world.rank(), host_name());
  });
}

}  // namespace lockstep
