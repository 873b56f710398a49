#pragma once

#include "tests/train/tiny_training.h"
#include "train/setup/layout.h"

// What the tests that run on eight ranks share.
namespace lockstep::testing {

World& world();

Config config_of(const std::string& family = "llama");

// Micro-batches of two documents each, and of different lengths.
StepBatch batch_of(int64_t count, uint64_t seed, const Mesh& mesh);

// By default ranks 0 to 3 pretend to be one node, and 4 to 7 another.
Placement on_nodes(const Config& config, const std::vector<int>& nodes = nodes_in_order(8, 4));

}  // namespace lockstep::testing
