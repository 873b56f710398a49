#include "kernels/cuda/cuda_backend.h"

#include <fmt/format.h>

#include "core/error.h"
#include "kernels/cuda/attention_choice.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/grouped_matmul.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/peak_rates.h"
#include "kernels/cuda/scratch.h"
#include "kernels/cuda/tuner.h"
#include "kernels/tunable_kernels.h"

namespace lockstep {
namespace {

class CudaKernels final : public TunableKernels {
 public:
  CudaKernels(const std::shared_ptr<cuda::CudaDevice>& device, int capability,
              const CudaOptions& options)
      : card_(device->name()),
        capability_(capability),
        scratch_(device),
        context_{device->native(Stream::compute),
                 [this](int64_t bytes) { return scratch_.get(bytes); }},
        attention_(device, capability, !options.reproducible, options.warn),
        tuner_(device, context_, *this, matmuls_) {}

#define KERNEL(name, parameters, arguments, ...) \
  void name parameters override { cuda::name(context_, LOCKSTEP_UNPARENTHESIZED arguments); }
#define LIBRARY_KERNEL(...)
#include "kernels/kernel_table.inc"

  void attention_forward(const Attention& args) override { attention_.forward(context_, args); }
  void attention_backward(const Attention& args, const AttentionGradients& gradients) override {
    attention_.backward(context_, args, gradients);
  }
  void rotary_attention_backward(const Attention& args, const AttentionGradients& gradients,
                                 const Rope& rotation) override {
    attention_.backward(context_, args, gradients, rotation);
  }

  void matmul(const Matmul& args) override { matmuls_.run(context_, args); }
  void grouped_matmul(const Matmul& product, const View& offsets, int64_t step) override {
    cuda::grouped_matmul(context_, capability_,
                         {product, offsets.as<int32_t>(), narrow<int>(offsets.size() - 1), step});
  }
  // cuBLASLt has only GELU's tanh form.
  void matmul_gelu(const Matmul& product, GeluForm form, const View& y) override {
    if (form != GeluForm::tanh || !matmuls_.run_fused(context_, product, cuda::Epilogue::gelu, y)) {
      Kernels::matmul_gelu(product, form, y);
    }
  }
  void matmul_gelu_backward(const Matmul& product, GeluForm form, const View& x) override {
    if (form != GeluForm::tanh ||
        !matmuls_.run_fused(context_, product, cuda::Epilogue::gelu_gradient, x)) {
      Kernels::matmul_gelu_backward(product, form, x);
    }
  }
  void matmul_bias_gradient(const Matmul& product, const View& dbias, Write write) override {
    if (!matmuls_.run_fused(context_, product, cuda::Epilogue::bias_gradient, dbias, write)) {
      Kernels::matmul_bias_gradient(product, dbias, write);
    }
  }

  bool is_native(DType dtype) const override {
    return is_fp8(dtype) ? capability_ >= 89 : is_floating(dtype);
  }
  PeakRate peak_rate(DType dtype) override { return cuda::peak_rate_of(card_, dtype); }

  int64_t logit_chunk_rows(int64_t vocabulary, DType dtype) const override {
    return tuner_.logit_chunk_rows(vocabulary, dtype);
  }

  std::string prepare_attention(const Attention& largest) override {
    return attention_.prepare(context_, largest);
  }
  std::string identity() const override {
    int driver = 0;
    cuda::check(cudaDriverGetVersion(&driver), "read the driver's version");
    return fmt::format("{}, driver for CUDA {}, cuBLASLt {}, Lockstep {}", card_, driver,
                       matmuls_.library_version(), LOCKSTEP_VERSION);
  }
  Tuning tune(const StepShapes& shapes, const KernelChoices& known, double seconds,
              const std::function<void()>& at_work) override {
    return tuner_.tune(shapes, known, seconds, at_work);
  }

 private:
  std::string card_;
  int capability_;
  cuda::Scratch scratch_;
  cuda::LaunchContext context_;
  cuda::Matmuls matmuls_;
  cuda::AttentionChoice attention_;
  cuda::Tuner tuner_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const Gpu& gpu, const CudaOptions& options) {
  require(gpu.problem.empty(), "{}", gpu.problem);
  auto device = std::make_shared<cuda::CudaDevice>(gpu.ordinal);
  return std::make_unique<Backend>(device,
                                   std::make_unique<CudaKernels>(device, gpu.capability, options));
}

}  // namespace lockstep
