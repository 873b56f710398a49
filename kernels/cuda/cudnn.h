#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "kernels/cuda/packed_layout.h"

// The little of cuDNN that attention needs, so that only one file includes its frontend.
// Every function throws an exception that says why, if cuDNN is missing, refuses or fails.
namespace lockstep::cuda {

enum class Pass : uint8_t { forward, backward };

// Device memory, aligned to 16 bytes at least. The forward pass uses the operands before dout.
struct CudnnMemory {
  ByOperand<void*> operands;
  ByOperand<int64_t*> offsets;  // for the ragged ones
  int32_t* lengths;
  void* workspace;
};

class CudnnPlan {
 public:
  virtual ~CudnnPlan() = default;
  virtual int64_t workspace_bytes() const = 0;
  virtual void run(const CudnnMemory& memory) = 0;
};

// Its plans must not outlive it.
class Cudnn {
 public:
  virtual ~Cudnn() = default;
  virtual std::unique_ptr<CudnnPlan> plan(const PackedLayout& layout, Pass pass) = 0;
};

// For the current GPU. Its plans run on `stream`.
std::unique_ptr<Cudnn> load_cudnn(cudaStream_t stream);

// Applies the frontend's rules to the graph that a plan would be made from. It needs no GPU.
void validate_cudnn_graph(const PackedLayout& layout, Pass pass);

}  // namespace lockstep::cuda
