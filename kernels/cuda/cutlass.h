#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "kernels/kernels.h"

// CUTLASS's grouped GEMM for Hopper. It lies behind this header because it is slow to compile, and
// so that the emulator can stand in for it.
namespace lockstep::cuda {

struct GroupShape {
  int32_t rows;  // a group with none is passed over; no other may have a depth of 0
  int32_t cols;
  int32_t depth;
};

// Arrays in device memory, with an entry for each group.
struct GroupTable {
  struct Operand {
    void** addresses;
    int64_t* strides;
  };

  int groups = 0;
  GroupShape* shapes = nullptr;
  std::array<Operand, 3> operands;  // a, b and out
};

constexpr int kCutlassCapability = 90;
constexpr int64_t kCutlassWorkspaceBytes = int64_t{256} << 10;

bool has_cutlass();

// `form` is the product of all the groups; its addresses do not count. The operands are bf16, and
// so is the output unless `a` is transposed, when it is fp32. Every row is aligned to 16 bytes at
// both ends.
void cutlass_grouped_matmul(cudaStream_t stream, const Matmul& form, const GroupTable& table,
                            void* workspace);

}  // namespace lockstep::cuda
