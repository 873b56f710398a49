#include "kernels/traced_kernels.h"

#include <string>

#include "kernels/forwarding_kernels.h"

namespace lockstep {
namespace {

class TracedKernels final : public ForwardingKernels {
 public:
  TracedKernels(Kernels& inner, Device& device) : ForwardingKernels(inner), device_(device) {}

  void matmul(const Matmul& args) override {
    forward(("matmul, " + product_name(args)).c_str(), {}, [&] { inner_.matmul(args); });
  }
  void grouped_matmul(const Matmul& product, const View& offsets, int64_t step) override {
    forward(("grouped_matmul, " + product_name(product)).c_str(), {},
            [&] { inner_.grouped_matmul(product, offsets, step); });
  }

 private:
  // A linear layer's three products differ in what they transpose.
  static std::string product_name(const Matmul& args) {
    return args.transpose_b ? "forward" : args.transpose_a ? "weight gradient" : "input gradient";
  }

  void forward(const char* name, std::initializer_list<KernelCost> /*passes*/,
               const std::function<void()>& call) override {
    const ProfileRange range(device_, std::string(kKernelLabel).append(name).c_str());
    call();
  }

  Device& device_;
};

}  // namespace

std::unique_ptr<Kernels> make_traced_kernels(Kernels& kernels, Device& device) {
  return std::make_unique<TracedKernels>(kernels, device);
}

}  // namespace lockstep
