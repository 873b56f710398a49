#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/cpu/workers.h"
#include "kernels/nf4.h"

namespace lockstep::cpu {

// Kernels::nf4_matmul. `inputs` takes x in fp32, if it has another type.
void nf4_matmul(const Simd& simd, Workers& workers, Scratch& inputs, const Nf4Matmul& args);

}  // namespace lockstep::cpu
