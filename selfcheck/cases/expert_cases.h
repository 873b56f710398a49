#pragma once

#include <cstdint>
#include <vector>

#include "selfcheck/cases/cases.h"

// The kernels of a mixture of experts.
namespace lockstep {

std::vector<KernelFamily> expert_families();

// Each group has one of `lengths` rows, and is multiplied by a weight of `outputs` x `inputs`: in
// the forward pass if `b` is transposed, and for the weight's gradient if `a` is.
KernelCase grouped_matmul_case(const std::vector<int32_t>& lengths, int64_t outputs, int64_t inputs,
                               MatmulForm form, MatmulOutput output, int64_t gap = 0);
// With a top_k of 0 there are no slots, and the rows are scaled in place.
KernelCase permutation_case(int64_t tokens, int64_t top_k, int64_t cols, bool weighted);
KernelCase sort_case(int64_t tokens, int64_t top_k, int64_t experts);

struct RouterShape {
  int64_t tokens = 0;
  int64_t experts = 0;
  int64_t top_k = 1;
  Routing settings;  // its views do not count
  bool bias = false;
  int64_t dprobability_rows = 0;
  float deviation = 1;
  bool backward = true;  // its reference takes time by the square of the experts
};
KernelCase router_case(const RouterShape& shape);
// With no sequences, the counts are a whole batch's.
KernelCase balance_case(int64_t tokens, int64_t experts, const std::vector<int32_t>& sequences);

}  // namespace lockstep
