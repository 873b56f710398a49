#pragma once

#include <cstdint>

#include "core/device.h"

// Kernels of one warp that do nothing but use a PTX wrapper as intrinsics.cuh describes it. Only a
// real GPU can show that description right, since the emulator replaces the wrappers. They run on
// the compute stream of a CUDA device, over contiguous views aligned to 16 bytes.
namespace lockstep::cuda {

constexpr int kProbeLanes = 32;
// In the copy's probe, lanes at multiples of this pass `valid = false`.
constexpr int kProbeInvalidEvery = 3;

enum class Probe : uint8_t {
  // `in` (16-bit [24, 16]) is A above B's transpose. out (fp32 [16, 8]) += A B.
  mma,
  // `in` and `out` are 16-bit [32, 8]: four 8x8 matrices, copied or each transposed.
  ldmatrix,
  ldmatrix_transposed,
  // `in` and `out` are fp32 [64, 4] or [64, 1]: a row for each lane in each of two groups. Rows of
  // invalid lanes become 0.
  cp_async,
  // `in` and `out` are fp32 [1, 32].
  exp2,
};

void run_probe(Device& device, Probe probe, const View& in, const View& out);

}  // namespace lockstep::cuda
