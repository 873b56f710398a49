#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/range.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// Non-linear functions of each element, for some rows on one thread.
struct ActivationKernels {
  void (*swiglu_forward)(const View& gate_up, const View& y, Range rows);
  void (*swiglu_backward)(const View& gate_up, const View& dy, const View& dgate_up, Range rows);
  // Each is the backward pass if there is a dy, else the forward pass.
  void (*gelu)(const View& x, GeluForm form, const View& dy, const View& out, Range rows);
  void (*geglu)(const View& gate_up, GeluForm form, const View& dy, const View& out, Range rows);
  void (*cap)(const View& x, Cap bound, const View& dy, const View& out, Range rows);
};

const ActivationKernels& activation_kernels(InstructionSet set);

}  // namespace lockstep::cpu
