#include "kernels/cpu/nf4_matmul.h"

#include <algorithm>
#include <vector>

#include "core/integers.h"

namespace lockstep::cpu {

void nf4_matmul(const Simd& simd, Workers& workers, Scratch& inputs, const Nf4Matmul& args) {
  // A task's weights stay in the L2 cache while the rows pass.
  constexpr int64_t kMostTaskWeights = int64_t{1} << 18;
  constexpr int64_t kSharesPerThread = 4;
  constexpr int64_t kLeastOutputs = 16;
  if (args.out.size() == 0) return;
  const int64_t depth = args.x.cols;
  const int64_t blocks = depth / kNf4BlockSize;
  constexpr int64_t kFloatsABlock = sizeof(FixedInputs) / sizeof(float);
  auto* x = reinterpret_cast<FixedInputs*>(inputs.floats(args.x.rows * blocks * kFloatsABlock));
  const auto rows_of = [&](int64_t group) {
    return Range{args.first_row(group), args.first_row(group + 1)};
  };
  std::vector<int64_t> busy;
  for (int64_t group = 0; group < args.groups(); ++group) {
    const Range rows = rows_of(group);
    if (rows.size() == 0) continue;
    busy.push_back(group);
    simd.nf4.fix_inputs(block_of(args.x, rows, {0, depth}), x + rows.first * blocks);
  }

  const Range outputs{0, args.out.cols};
  const int64_t share =
      round_up(std::min(ceil_div(outputs.end, kSharesPerThread * workers.threads()),
                        ceil_div(kMostTaskWeights, depth)),
               kLeastOutputs);
  const int64_t shares = ceil_div(outputs.end, share);
  workers.run(std::ssize(busy) * shares, args.x.rows * share, [&](int64_t task, float* scratch) {
    const int64_t group = busy[task / shares];
    const Range rows = rows_of(group);
    const Range cols = outputs.piece(task % shares * share, share);
    Nf4Matrix weights = args.weights.row_range(cols.first, cols.size());
    weights.first += group * args.step;
    const View sums = float_view(scratch, rows.size(), cols.size(), share);
    simd.nf4.multiply(x + rows.first * blocks, weights, sums);
    simd.flat.convert(sums, args.bias ? block_of(args.bias, {0, 1}, cols) : View{},
                      block_of(args.out, rows, cols));
  });
}

}  // namespace lockstep::cpu
