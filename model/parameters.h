#pragma once

#include <vector>

#include "model/options.h"
#include "parallel/parameter.h"

namespace lockstep {

// The embedding, each block, then the final norm with the head if it is untied. Allocates nothing.
std::vector<ParameterGroup> parameter_groups(const ModelShape& shape);

int64_t parameter_count(const ModelShape& shape);

}  // namespace lockstep
