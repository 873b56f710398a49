#include "kernels/traced_kernels.h"

#include <string>

#include "kernels/forwarding_kernels.h"

namespace lockstep {
namespace {

class TracedKernels final : public ForwardingKernels {
 public:
  TracedKernels(Kernels& inner, Device& device) : ForwardingKernels(inner), device_(device) {}

  // A linear layer's three products differ in what they transpose.
  void matmul(const Matmul& args) override {
    const char* name = args.transpose_b   ? "matmul, forward"
                       : args.transpose_a ? "matmul, weight gradient"
                                          : "matmul, input gradient";
    forward(name, {}, [&] { inner_.matmul(args); });
  }

 private:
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
