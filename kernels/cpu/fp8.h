#pragma once

#include "kernels/cpu/pages.h"
#include "kernels/cpu/workers.h"
#include "kernels/kernels.h"

namespace lockstep::cpu {

// FP8 on a processor that has none: the same rounding as on a GPU, and no gain in speed.
class Fp8Emulation {
 public:
  Fp8Emulation(Kernels& kernels, const Workers& workers) : kernels_(kernels), workers_(workers) {}

  void cast(const Fp8Cast& args);
  // The same product of bf16 operands, which hold the scaled FP8 values exactly. They last until
  // the next call.
  Matmul widened(const Matmul& args);

 private:
  View source_values(const Fp8Cast& args);
  float largest_magnitude(const View& values) const;
  View widened(const View& operand, const View& scale, Scratch& memory) const;

  Kernels& kernels_;
  const Workers& workers_;
  Scratch first_;
  Scratch second_;
};

}  // namespace lockstep::cpu
