#pragma once

#include <memory>

#include "kernels/kernels.h"
#include "plan/hardware.h"

namespace lockstep {

// Kernels that compute nothing, and add what each would cost to `work`.
std::unique_ptr<Kernels> make_counting_kernels(const Hardware& hardware, Work& work);

}  // namespace lockstep
