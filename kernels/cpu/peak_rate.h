#pragma once

#include "kernels/kernels.h"

namespace lockstep::cpu {

// The best FLOP/s that `kernels` reach in about 50 ms, on a matmul that suits `threads` threads.
double measure_matmul_rate(Kernels& kernels, int threads, DType dtype);

}  // namespace lockstep::cpu
