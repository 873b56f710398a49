#include "kernels/cuda/check.h"

#include "core/error.h"

namespace lockstep::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  fail("CUDA could not {}: {} ({})", action, cudaGetErrorString(status), cudaGetErrorName(status));
}

}  // namespace lockstep::cuda
