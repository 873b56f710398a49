#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

// Work on one whole matrix, which any rank of a group can do.
struct MatrixJob {
  int64_t cost = 0;
  int home = 0;  // the rank to which least of the matrix would have to travel
};

struct MatrixOwner {
  size_t job = 0;
  int rank = 0;
};

// Deals the jobs out in rounds, dearest first. In a round no rank has two, and only in the last may
// a rank have none. So ranks that wait for each other have jobs of like cost, and their totals
// differ by at most the dearest job.
std::vector<std::vector<MatrixOwner>> schedule_matrices(std::span<const MatrixJob> jobs, int ranks);

}  // namespace lockstep
