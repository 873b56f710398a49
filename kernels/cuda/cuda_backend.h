#pragma once

#include <memory>
#include <string>

#include "kernels/backend.h"

namespace lockstep {

struct Gpu {
  std::string problem;  // why it cannot be used; empty if it can
  int visible = 0;      // how many GPUs this process sees
  int ordinal = 0;
  std::string id;  // the same in every process, however each numbers its GPUs
};

// The GPU for a node's rank. With more ranks than visible GPUs, ordinals repeat: compare the ids,
// as a scheduler may show each rank only its own.
Gpu find_gpu(int node_rank);

// For a GPU with no problem, which becomes the calling thread's current one.
std::unique_ptr<Backend> make_cuda_backend(const Gpu& gpu);

}  // namespace lockstep
