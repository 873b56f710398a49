#pragma once

#include <cstdint>
#include <string>

#include "core/dtype.h"

namespace lockstep {

// What a plan assumes of one rank. Sizes depend only on `is_gpu`; the rates are a second's FLOPs or
// bytes. A GPU's are set against the published runs of bench/plan_rates.py, and a CPU's are
// guesses.
struct Hardware {
  std::string name;
  bool is_gpu = false;
  DType automatic_precision = DType::fp32;
  int64_t memory = 0;   // of a GPU
  int64_t reserve = 0;  // device memory that is no tensor: the context, NCCL, the kernels' scratch

  double half_flops = 0;  // nominal, in 16 bits
  double fp32_flops = 0;
  double matmul_efficiency = 0.7;
  double attention_efficiency = 0.4;
  double memory_rate = 0;
  double kernel_seconds = 0;  // to start one
  double link_rate = 0;       // to a rank of the same node
  double network_rate = 0;    // to one of another
  double hop_seconds = 0;
  double offload_rate = 0;  // between the device and its host
  double host_memory_rate = 0;
  // A real step may take from this to that many times the estimate.
  double least_time = 0.5;
  double most_time = 2;

  double peak_flops(DType dtype) const {
    if (is_fp8(dtype) && is_gpu) return 2 * half_flops;
    return dtype == DType::fp32 ? fp32_flops : half_flops;
  }
};

Hardware assumed_gpu();
Hardware assumed_cpu();

// What one rank does in a step, and how long the assumed hardware would take.
struct Work {
  double flops = 0;  // of matmuls and attention, recompute included
  double kernel_seconds = 0;
  double tensor_seconds = 0;   // communication that compute has to wait for
  double overlap_seconds = 0;  // communication beside compute
  double offload_seconds = 0;  // copies, and the host's optimizer
  double offload_bytes = 0;
  double tensor_busy_until = 0;  // on the clock of kernel_seconds + tensor_seconds
};

// `bubble_fraction` is the pipeline's.
double step_seconds(const Work& work, double bubble_fraction);

}  // namespace lockstep
