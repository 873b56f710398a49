#include "kernels/cuda/cuda_backend.h"

#include "core/error.h"
#include "kernels/cuda/probes.h"

namespace lockstep {

Gpu find_gpu(int /*node_rank*/) {
  return {.problem = "this build has no CUDA back end; build again with nvcc on the PATH"};
}

std::unique_ptr<Backend> make_cuda_backend(const Gpu& gpu, const CudaOptions& /*options*/) {
  fail("{}", gpu.problem);
}

void cuda::run_probe(Device& /*device*/, Probe /*probe*/, const View& /*in*/, const View& /*out*/) {
  fail("{}", find_gpu(0).problem);
}

}  // namespace lockstep
