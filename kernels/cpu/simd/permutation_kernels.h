#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/range.h"
#include "kernels/expert_arguments.h"

namespace lockstep::cpu {

// Moving some tokens to and from their experts' rows, on one thread.
struct PermutationKernels {
  void (*permute)(const Permutation& args, const View& outputs, const View& dweights, Range tokens);
  void (*unpermute)(const Permutation& args, const View& addend, Range tokens);
};

const PermutationKernels& permutation_kernels(InstructionSet set);

}  // namespace lockstep::cpu
