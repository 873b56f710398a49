#include "kernels/cpu/instruction_set.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

namespace lockstep::cpu {

InstructionSet best_instruction_set() {
  // oneDNN's value for an instruction set holds the bits of every set that it includes.
  const auto allowed = [effective = dnnl_get_effective_cpu_isa()](dnnl_cpu_isa_t isa) {
    return (effective & isa) == isa;
  };
  const int64_t targets = hwy::SupportedTargets();
  if ((targets & HWY_AVX3) != 0 && allowed(dnnl_cpu_isa_avx512_core)) {
    if (allowed(dnnl_cpu_isa_avx512_core_amx)) return InstructionSet::amx;
    return allowed(dnnl_cpu_isa_avx512_core_bf16) ? InstructionSet::avx512_bf16
                                                  : InstructionSet::avx512;
  }
  return (targets & HWY_AVX2) != 0 && allowed(dnnl_cpu_isa_avx2) ? InstructionSet::avx2
                                                                 : InstructionSet::baseline;
}

}  // namespace lockstep::cpu
