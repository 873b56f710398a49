#pragma once

#include <memory>

#include "kernels/cuda/launchers.h"

namespace lockstep::cuda {

// Kernels::matmul on cuBLASLt. The algorithm is the heuristic's first choice for the types, shapes
// and strides: nothing is timed, and addresses play no part.
class Matmuls {
 public:
  explicit Matmuls(int capability);
  ~Matmuls();

  void run(const LaunchContext& context, const Matmul& args);

 private:
  class Plans;

  int64_t workspace_bytes_;
  std::unique_ptr<Plans> plans_;
};

}  // namespace lockstep::cuda
