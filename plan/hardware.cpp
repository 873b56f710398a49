#include "plan/hardware.h"

#include <algorithm>

#include "kernels/cpu/cpu_backend.h"

namespace lockstep {

Hardware assumed_gpu() {
  return {.name = "H100",
          .is_gpu = true,
          .automatic_precision = DType::bf16,
          .memory = 80'000'000'000,
          .reserve = int64_t{3} << 30,
          .half_flops = 989e12,
          .fp32_flops = 67e12,
          .matmul_efficiency = 0.58,
          .attention_efficiency = 0.36,
          .memory_rate = 2.5e12,
          .kernel_seconds = 5e-6,
          .link_rate = 300e9,
          .network_rate = 40e9,
          .hop_seconds = 5e-6,
          .offload_rate = 25e9,
          .host_memory_rate = 25e9,
          .least_time = 0.75,
          .most_time = 1.4};
}

Hardware assumed_cpu() {
  const bool has_bf16 = make_cpu_backend(1)->kernels().is_native(DType::bf16);
  return {.name = "CPU core",
          .automatic_precision = has_bf16 ? DType::bf16 : DType::fp32,
          .half_flops = has_bf16 ? 200e9 : 100e9,
          .fp32_flops = 100e9,
          .memory_rate = 10e9,
          .kernel_seconds = 2e-6,
          .link_rate = 5e9,
          .network_rate = 1e9,
          .hop_seconds = 5e-6,
          .offload_rate = 10e9,
          .host_memory_rate = 10e9};
}

double step_seconds(const Work& work, double bubble_fraction) {
  // Overlap is never whole: the first gather and the last reduction have nothing to hide behind.
  constexpr double kExposedShare = 0.2;
  const double busy = (work.kernel_seconds + work.tensor_seconds) / (1 - bubble_fraction);
  const auto [shorter, longer] = std::minmax(busy, work.overlap_seconds);
  return longer + kExposedShare * shorter + work.offload_seconds;
}

}  // namespace lockstep
