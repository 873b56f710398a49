#include "core/error.h"
#include "kernels/cuda/cutlass.h"

namespace lockstep::cuda {

bool has_cutlass() { return false; }

void cutlass_grouped_matmul(cudaStream_t /*stream*/, const Matmul& /*form*/,
                            const GroupTable& /*table*/, void* /*workspace*/) {
  fail("this build has no CUTLASS; CMake said why when it was configured");
}

}  // namespace lockstep::cuda
