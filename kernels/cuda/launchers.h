#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

#include "kernels/kernels.h"

// One function for each method of Kernels that has kernels of its own, under the same contract.
// Each queues its kernels on the context's stream and returns without waiting.
namespace lockstep::cuda {

struct LaunchContext {
  cudaStream_t stream = nullptr;
  // At least `bytes` of device memory, aligned to 256 bytes, with unspecified contents. Work queued
  // on `stream` may use it until the next request, which may return the same memory.
  std::function<void*(int64_t bytes)> scratch;
};

#define LOCKSTEP_UNPARENTHESIZED(...) __VA_ARGS__
#define KERNEL(name, parameters, ...) \
  void name(const LaunchContext& context, LOCKSTEP_UNPARENTHESIZED parameters);
#define LIBRARY_KERNEL(...)
#include "kernels/kernel_table.inc"

// Whether the next two multiply on tensor cores. Addresses have no say, so that they change no bit.
bool suits_tensor_cores(const Attention& args);
void attention_forward(const LaunchContext& context, const Attention& args);
void attention_backward(const LaunchContext& context, const Attention& args,
                        const AttentionGradients& gradients);

}  // namespace lockstep::cuda
