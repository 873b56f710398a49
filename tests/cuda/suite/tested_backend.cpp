#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/suite/suite.h"

namespace lockstep {

std::unique_ptr<Backend> make_tested_backend() {
  const Gpu gpu = find_gpu(0);
  if (gpu.problem.empty()) return make_cuda_backend(gpu);
  [&] { GTEST_SKIP() << "needs a GPU, and " << gpu.problem; }();
  return nullptr;
}

}  // namespace lockstep
