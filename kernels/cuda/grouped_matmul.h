#pragma once

#include <cstdint>

#include "kernels/cuda/cutlass.h"
#include "kernels/cuda/launchers.h"
#include "kernels/matmul_groups.h"

// The ways to run Kernels::grouped_matmul. All read the offsets on the GPU, so the host never
// waits, and none splits a sum among blocks, so a group's bits depend on that group alone.
namespace lockstep::cuda {

struct GroupedMatmul {
  Matmul product;
  const int32_t* offsets = nullptr;
  int groups = 0;
  int64_t step = 0;

  constexpr Matmul group(int index) const {
    return group_product(product, step, index, offsets[index], offsets[index + 1]);
  }
};

// Takes the fastest way that serves a card of this compute capability.
void grouped_matmul(const LaunchContext& context, int capability, const GroupedMatmul& args);

// For any types and shapes, without tensor cores.
void plain_grouped_matmul(const LaunchContext& context, const GroupedMatmul& args);

// Needs 16-bit operands, and every row of every group aligned to 16 bytes at both ends.
void mma_grouped_matmul(const LaunchContext& context, const GroupedMatmul& args);

// Describes the groups to CUTLASS, and writes the products of the empty ones.
void fill_group_table(const LaunchContext& context, const GroupedMatmul& args,
                      const GroupTable& table);

}  // namespace lockstep::cuda
