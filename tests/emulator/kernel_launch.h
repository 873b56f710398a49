#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <vector>

namespace lockstep::emulator {

struct KernelLaunch {
  const void* kernel = nullptr;
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
  size_t argument_bytes = 0;
  std::vector<const void*> possible_pointers;  // every aligned word of the arguments
  std::function<void()> thread;
};

// Checks the launch and puts it on its stream.
cudaError_t enqueue(KernelLaunch launch);

// The most that a kernel may opt in to.
int shared_bytes_limit();

}  // namespace lockstep::emulator
