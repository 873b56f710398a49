#pragma once

#include <cstdint>

#include "kernels/kernels.h"

namespace lockstep {

constexpr int64_t multiplications_in(const Matmul& args) { return args.a.size() * args.out.cols; }

// The product of one group of Kernels::grouped_matmul, whose rows are [first, end). It runs on
// GPUs too, so it leaves out View's checks.
constexpr Matmul group_product(Matmul args, int64_t step, int64_t group, int64_t first,
                               int64_t end) {
  // size_of()'s table would take a GPU's local memory.
  const auto select = [&](View& view, bool by_rows) {
    const int64_t offset = by_rows ? first * view.stride : group * step;
    view.data = view.as<char>() + offset * (view.dtype == DType::fp32 ? 4 : 2);
    view.rows = by_rows ? end - first : view.rows;
  };
  select(args.a, true);
  select(args.b, args.transpose_a);
  select(args.out, !args.transpose_a);
  return args;
}

}  // namespace lockstep
