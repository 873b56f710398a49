#pragma once

#include <string>

#include "parallel/comm/communicator.h"

namespace lockstep {

// Empty if this build has NCCL and can load it.
std::string why_nccl_is_unusable();

// Whether LOCKSTEP_SHARE_GPU lets several ranks use one GPU, which is slow and serves for checks.
bool may_share_gpu();

// For a CUDA device. Destroying one of its communicators abandons
// collectives that other ranks are still in, so a job that went well ends with a barrier first.
Connect connect_by_nccl(World& world, Device& device);

}  // namespace lockstep
