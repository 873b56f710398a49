#pragma once

#include <cstdint>

#include "selfcheck/workloads.h"

// Rates a second, each the best of a few tries on a device that has nothing else to do.
namespace lockstep {

double rate_of(const Call& call, Device& device);

// Of a product of square matrices, or on a CPU the back end's own measurement.
double matmul_ceiling(Backend& backend, DType dtype, int64_t size);

// Bytes read and written by a copy of `bytes`.
double copy_ceiling(Backend& backend, int64_t bytes);

}  // namespace lockstep
