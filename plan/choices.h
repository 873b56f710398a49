#pragma once

#include <cstdint>

#include "plan/plan.h"
#include "train/setup/placement.h"

// What the planner decides for a launch: the keys that say auto, and whether ordered sums have room
// for their chain. Config::values then has the numbers, while Config::yaml still says auto.
namespace lockstep {

// For ranks that can each hold `memory` bytes of tensors.
Config resolve_auto_keys(Config config, const MeshLayout& layout, const Hardware& hardware,
                         int64_t memory);

// For a cluster that is only described: this machine's GPU or else the assumed one, or this
// machine's memory on every node.
Config resolve_auto_keys(const Config& config, const Cluster& cluster);

// Collective, before the model takes any memory. Every rank gets the same.
Config resolve_auto_keys(const Config& config, const Placement& placement, World& world);

}  // namespace lockstep
