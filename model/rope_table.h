#pragma once

#include <cstdint>

#include "kernels/backend.h"
#include "model/options.h"

namespace lockstep {

// The table of Rope (kernels/kernels.h) for positions [0, positions), on the device.
Tensor make_rope_table(const ModelShape& shape, int64_t positions, Backend& backend);

}  // namespace lockstep
