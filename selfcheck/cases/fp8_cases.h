#pragma once

#include <vector>

#include "selfcheck/cases/cases.h"

// The FP8 kernels, which not every GPU has. Their wide type is bf16, whatever the trial's is.
namespace lockstep {

bool runs_fp8(Backend& backend);

std::vector<KernelFamily> fp8_families();
// At the sizes of a small model's layer.
std::vector<KernelFamily> large_fp8_families();

}  // namespace lockstep
