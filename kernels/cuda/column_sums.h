#pragma once

#include "kernels/cuda/launchers.h"

// Sums over a batch's tokens, for the gradient of a weight or a bias. Each run of tokens leaves a
// row of partial sums, and a second kernel adds those up. The shapes fix the order of both.
namespace lockstep::cuda {

struct ColumnSum {
  View total;  // fp32 [1, cols]; none if it is not wanted
  Write write = Write::overwrite;
  View partials;  // fp32 [runs, cols]
};

// Both in one launch. They have the same width, and either may be unwanted.
void add_partials(const LaunchContext& context, const ColumnSum& first,
                  const ColumnSum& second = {});

}  // namespace lockstep::cuda
