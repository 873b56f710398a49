#pragma once

#include "config/config.h"
#include "kernels/tunable_kernels.h"
#include "parallel/parameter.h"

namespace lockstep {

// Of the model and of its teacher, on this part of a tensor group. The adapters' narrow products
// are left out.
StepShapes step_shapes(const Config& config, TensorPart part, DType precision);

}  // namespace lockstep
