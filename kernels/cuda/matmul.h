#pragma once

#include <memory>

#include "kernels/cuda/launchers.h"

namespace lockstep::cuda {

// Kernels::matmul on cuBLASLt. The algorithm is the heuristic's first choice for the types, shapes
// and strides: nothing is timed, and addresses play no part.
class Matmuls {
 public:
  Matmuls();
  ~Matmuls();

  void run(const LaunchContext& context, const Matmul& args);

 private:
  class Plans;

  std::unique_ptr<Plans> plans_;
};

}  // namespace lockstep::cuda
