#include "plan/counting_kernels.h"

#include <algorithm>
#include <tuple>

#include "kernels/kernel_cost.h"
#include "kernels/logit_chunks.h"

namespace lockstep {
namespace {

// A kernel takes as long as its arithmetic or its memory traffic, whichever is longer.
class CountingKernels final : public Kernels {
 public:
  CountingKernels(const Hardware& hardware, Work& work) : hardware_(hardware), work_(work) {}

#define KERNEL(name, parameters, arguments, ...)              \
  void name parameters override {                             \
    std::ignore = std::tie arguments;                         \
    for (const KernelCost& pass : {__VA_ARGS__}) count(pass); \
  }
#include "kernels/kernel_table.inc"

  bool is_native(DType dtype) const override {
    return dtype == DType::fp32 || hardware_.automatic_precision != DType::fp32;
  }
  PeakRate peak_rate(DType dtype) override { return {hardware_.peak_flops(dtype), "assumed"}; }
  int64_t logit_chunk_rows(int64_t vocabulary, DType dtype) const override {
    return hardware_.is_gpu ? gpu_logit_chunk_rows(vocabulary, dtype)
                            : cpu_logit_chunk_rows(vocabulary, dtype);
  }

 private:
  void count(const KernelCost& pass) {
    const auto bytes = static_cast<double>(pass.read + pass.written);
    if (pass.place == Place::host) {
      work_.offload_seconds += bytes / hardware_.host_memory_rate;
      return;
    }
    const double rate =
        hardware_.peak_flops(pass.dtype) *
        (pass.is_attention ? hardware_.attention_efficiency : hardware_.matmul_efficiency);
    work_.flops += pass.flops;
    work_.kernel_seconds +=
        hardware_.kernel_seconds + std::max(pass.flops / rate, bytes / hardware_.memory_rate);
  }

  const Hardware& hardware_;
  Work& work_;
};

}  // namespace

std::unique_ptr<Kernels> make_counting_kernels(const Hardware& hardware, Work& work) {
  return std::make_unique<CountingKernels>(hardware, work);
}

}  // namespace lockstep
