#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "selfcheck/report.h"
#include "selfcheck/workloads.h"
#include "train/setup/placement.h"

namespace lockstep {

// What is done beyond the small cases, which always run.
struct LargeSizes {
  std::vector<LayerSizes> compared;  // with the CPU back end
  LayerSizes timed;
  int64_t matmul_size = 0;  // for the ceilings
  int64_t copy_bytes = 0;
  int64_t collective_bytes = 0;
};

LargeSizes large_sizes_for(const Device& device);

// Collective. A GPU's back end must be the reproducible one, which never hands attention to cuDNN.
// `notify` hears of this rank's failures at once, in case the device does not survive them, and
// `progress` of each of its results, as a line of JSON.
Report selfcheck(const Placement& placement, const std::optional<LargeSizes>& large, World& world,
                 const Notify& notify, const Notify& progress = {});

}  // namespace lockstep
