#pragma once

#include <vector>

#include "selfcheck/cases/cases.h"

namespace lockstep {

// A family for each PTX wrapper that has a use for `dtype`. They need a CUDA back end.
std::vector<KernelFamily> probe_families(DType dtype);

}  // namespace lockstep
