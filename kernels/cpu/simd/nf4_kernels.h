#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/range.h"
#include "kernels/nf4.h"

namespace lockstep::cpu {

// The kernels of 4-bit weights, on one thread.
struct Nf4Kernels {
  void (*expand)(const Nf4Matrix& from, const View& to, Range rows);
  // sums = x weights^T, where x and sums are fp32 and the weights' rows are whole blocks.
  void (*multiply)(const View& x, const Nf4Matrix& weights, const View& sums);
};

const Nf4Kernels& nf4_kernels(InstructionSet set);

}  // namespace lockstep::cpu
