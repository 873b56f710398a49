#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/cpu/workers.h"
#include "kernels/nf4.h"

namespace lockstep::cpu {

// Kernels::nf4_matmul. `inputs` is working memory.
void nf4_matmul(const Simd& simd, Workers& workers, Scratch& inputs, const Nf4Matmul& args);

}  // namespace lockstep::cpu
