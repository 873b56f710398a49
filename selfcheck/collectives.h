#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "parallel/comm/communicator.h"
#include "selfcheck/cases/cases.h"

namespace lockstep {

// A family for each collective that training would use with this communicator and `dtype`. Every
// rank must run every case, in order.
std::vector<KernelFamily> collective_families(Communicator& communicator, DType dtype);

using NamedRates = std::vector<std::pair<std::string, double>>;

// Collective: the bytes a second that a rank sends in each, on tensors of about `bytes`.
NamedRates time_collectives(Communicator& communicator, Backend& backend, int64_t bytes);

}  // namespace lockstep
