#pragma once

#include <memory>
#include <vector>

#include "core/allocator.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/product_kind.h"

namespace lockstep::cuda {

// A product of noise, run as a step would run it, in whatever way is chosen at the time. Its memory
// is given back with it.
class ProductTrial {
 public:
  ProductTrial(const std::shared_ptr<Device>& device, const LaunchContext& context,
               Kernels& kernels, const ProductKind& kind);

  // The most memory that it takes.
  static int64_t bytes_for(const ProductKind& kind);

  // On the first of its tokens, or in FP8 on all of them.
  void run(int64_t tokens);

  // Each runs it once: for the results to compare with, and for those to compare.
  void keep_results();
  bool agrees_with_kept();

 private:
  struct Results {
    View out;
    View operand;  // of the epilogue
  };

  View room_for(View shape);
  // Returns its scale, if it is FP8.
  View fill_operand(const View& operand, uint64_t key, float deviation);
  Results make_results();
  void run_afresh(const Results& results);
  void run_into(const Results& results, int64_t tokens);

  Device& device_;
  const LaunchContext& context_;
  Kernels& kernels_;
  ProductKind kind_;
  Allocator allocator_;
  std::vector<Tensor> held_;
  Matmul product_;
  Results latest_;
  Results kept_;
};

}  // namespace lockstep::cuda
