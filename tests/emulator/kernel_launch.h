#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace lockstep::emulator {

struct KernelArgument {
  std::string bytes;
  bool may_hold_pointers = false;
};

struct KernelLaunch {
  const void* kernel = nullptr;
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
  std::vector<KernelArgument> arguments;
  std::function<void()> thread;
};

// Checks the launch and puts it on its stream.
cudaError_t enqueue(const KernelLaunch& launch);

// The most that a kernel may opt in to.
int shared_bytes_limit();

}  // namespace lockstep::emulator
