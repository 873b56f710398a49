#pragma once

#include <memory>

#include "kernels/cuda/cuda_backend.h"
#include "parallel/communicator.h"

namespace lockstep {

// Collective: this rank's GPU, one for each rank of a node. If any rank has a problem, all report
// the first. `visible` is the most that any rank sees.
Gpu choose_gpu(World& world);

// Collective: NCCL, which one rank does not need.
std::unique_ptr<Communicator> make_gpu_communicator(World& world, Device& device);

}  // namespace lockstep
