#pragma once

#include <cstdint>

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/range.h"
#include "kernels/nf4.h"

namespace lockstep::cpu {

// The inputs that meet one block of weights, as multiples of a 16,383rd of the largest. Integers
// halve the work of a product, and their error is a thousandth of that of the 4-bit weights.
struct alignas(32) FixedInputs {
  int16_t values[kNf4BlockSize];  // in an order that suits the instruction set
  float scale;
};

// The kernels of 4-bit weights, on one thread.
struct Nf4Kernels {
  void (*expand)(const Nf4Matrix& from, const View& to, Range rows);
  void (*fix_inputs)(const View& x, FixedInputs* to);
  // out = x weights^T in fp32. The weights' rows are whole blocks.
  void (*multiply)(const FixedInputs* x, const Nf4Matrix& weights, const View& out);
};

const Nf4Kernels& nf4_kernels(InstructionSet set);

}  // namespace lockstep::cpu
