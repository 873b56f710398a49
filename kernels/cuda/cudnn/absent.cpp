#include "core/error.h"
#include "kernels/cuda/cudnn.h"

namespace lockstep::cuda {

std::unique_ptr<Cudnn> load_cudnn(cudaStream_t /*stream*/) {
  fail("this build has no cuDNN; CMake said why when it was configured");
}

}  // namespace lockstep::cuda
