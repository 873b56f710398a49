#pragma once

#include <cstdint>
#include <memory>

#include "parallel/communicator.h"

namespace lockstep {

class MpiWorld;

// For devices that work at once, in host memory. MPI counts in ints, so longer rows go as several
// messages.
std::unique_ptr<Communicator> make_mpi_communicator(MpiWorld& world,
                                                    int64_t message_bytes = int64_t{1} << 30);

}  // namespace lockstep
