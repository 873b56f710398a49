#pragma once

#include <cstdint>

#include "kernels/kernels.h"

namespace lockstep {

// The product of one group of Kernels::grouped_matmul, whose rows are [first, end). It runs on
// GPUs too, so it leaves out View's checks.
constexpr Matmul group_product(Matmul args, int64_t step, int64_t group, int64_t first,
                               int64_t end) {
  const auto take_rows = [&](View& view) {
    view.data = view.as<char>() + first * view.stride * size_of(view.dtype);
    view.rows = end - first;
  };
  const auto take_matrix = [&](View& view) {
    view.data = view.as<char>() + group * step * size_of(view.dtype);
  };
  take_rows(args.a);
  if (args.transpose_a) {
    take_rows(args.b);
    take_matrix(args.out);
  } else {
    take_matrix(args.b);
    take_rows(args.out);
  }
  return args;
}

}  // namespace lockstep
