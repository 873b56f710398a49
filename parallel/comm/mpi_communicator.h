#pragma once

#include <cstdint>
#include <memory>

#include "parallel/comm/communicator.h"

namespace lockstep {

// For devices that work at once, in host memory. MPI counts in ints, so longer rows go as several
// messages. Every rank of the world, which must be MPI's, makes as many.
std::unique_ptr<Communicator> make_mpi_communicator(World& world, const RankGroup& group,
                                                    int64_t message_bytes = int64_t{1} << 30);

}  // namespace lockstep
