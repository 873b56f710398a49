#pragma once

#include <functional>
#include <initializer_list>

#include "kernels/kernel_cost.h"
#include "kernels/kernels.h"

namespace lockstep {

// Passes every call on to other kernels, which must outlive it. A subclass changes some kernels, or
// overrides forward() to see them all.
class ForwardingKernels : public Kernels {
 public:
  explicit ForwardingKernels(Kernels& inner) : inner_(inner) {}

#define KERNEL(name, parameters, arguments, ...)                   \
  void name parameters override {                                  \
    forward(#name, {__VA_ARGS__}, [&] { inner_.name arguments; }); \
  }
#include "kernels/kernel_table.inc"

  bool is_native(DType dtype) const override { return inner_.is_native(dtype); }
  PeakRate peak_rate(DType dtype) override { return inner_.peak_rate(dtype); }
  int64_t logit_chunk_rows(int64_t vocabulary, DType dtype) const override {
    return inner_.logit_chunk_rows(vocabulary, dtype);
  }

 protected:
  virtual void forward(const char* /*name*/, std::initializer_list<KernelCost> /*passes*/,
                       const std::function<void()>& call) {
    call();
  }

  Kernels& inner_;
};

}  // namespace lockstep
