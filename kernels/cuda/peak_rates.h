#pragma once

#include <string>

#include "kernels/kernels.h"

namespace lockstep::cuda {

// The nominal dense rate of the card that CUDA calls `name`; 0 for an unknown one.
PeakRate peak_rate_of(const std::string& name, DType dtype);

}  // namespace lockstep::cuda
