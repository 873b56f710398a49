#pragma once

#include "selfcheck/cases/cases.h"
#include "selfcheck/workloads.h"

namespace lockstep {

// The workload at each of the sizes, where the reference would be too slow. What is expected comes
// from `host`, in fp32 on the same values.
KernelFamily compared_with(Backend& host, const Workload& workload,
                           const std::vector<LayerSizes>& sizes);

}  // namespace lockstep
