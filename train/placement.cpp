#include "train/placement.h"

#include <omp.h>

#include <algorithm>

#include "core/integers.h"
#include "kernels/cpu/cpu_backend.h"
#include "parallel/core_share.h"

namespace lockstep {
namespace {

DType best_precision(const Kernels& kernels, World& world) {
  const auto lacking = world.all_gather(kernels.is_native(DType::bf16) ? "" : "no bf16");
  return std::ranges::all_of(lacking, &std::string::empty) ? DType::bf16 : DType::fp32;
}

}  // namespace

Placement place(const Config& config, World& world, const Notify& notify) {
  if (config.run.device == DeviceKind::cuda) {
    refuse("run.device is cuda, but this build has no CUDA back end; use cpu or auto");
  }
  Placement placement;
  const int share = share_of_cores(world, notify);
  placement.threads = narrow<int>(config.run.threads.value_or(share));
  // Loops outside the kernels keep to the same share.
  omp_set_num_threads(placement.threads);
  placement.host = make_cpu_backend(placement.threads);
  placement.backend = placement.host;
  placement.communicator = make_host_communicator(world, placement.backend->device());
  const DType best = best_precision(placement.backend->kernels(), world);
  placement.precision = config.train.precision.value_or(best);
  return placement;
}

}  // namespace lockstep
