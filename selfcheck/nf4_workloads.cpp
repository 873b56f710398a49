#include "core/integers.h"
#include "selfcheck/cases/nf4_cases.h"
#include "selfcheck/tensors.h"
#include "selfcheck/workloads.h"

namespace lockstep {
namespace {

// Those of a model twice as wide, since a GPU's cache would hold the layer's own.
Nf4Matrix nf4_weights(Arrays& a, const LayerSizes& s) {
  constexpr int64_t kDistinctBlocks = 1021;
  const int64_t rows = 4 * s.mlp;
  const int64_t cols = round_up(2 * s.hidden(), kNf4BlockSize);
  const std::vector<int32_t> some = nf4_words(random_floats(1, kDistinctBlocks * kNf4BlockSize));
  std::vector<int32_t> words;
  const size_t count = nf4_bytes(rows * cols) / sizeof(int32_t);
  while (words.size() < count) words.insert(words.end(), some.begin(), some.end());
  words.resize(count);
  return {a.ints(words).as<Nf4Block>(), 0, rows, cols, cols};
}

Workload nf4_matmul_workload(const char* name, int64_t rows) {
  return {name, [rows](Arrays& a, const LayerSizes& s) {
            const Nf4Matrix weights = nf4_weights(a, s);
            const Nf4Matmul args{a.input(rows, weights.cols), weights, a.zeros(rows, weights.rows)};
            Call call = moving(
                {args.x, args.out}, [=, &a] { a.kernels().nf4_matmul(args); }, {{"out", args.out}},
                true);
            call.amount += weights.bytes();
            call.exact = [=, &a] {
              const View wide = a.zeros(weights.rows, weights.cols);
              a.kernels().expand_nf4(weights, wide);
              a.kernels().matmul({.a = args.x, .b = wide, .transpose_b = true, .out = args.out});
            };
            return call;
          }};
}

Call nf4_expansion(Arrays& a, const LayerSizes& s) {
  const Nf4Matrix from = nf4_weights(a, s).row_range(0, s.mlp);
  const View to = a.zeros(from.rows, from.cols);
  Call call = moving({to}, [=, &a] { a.kernels().expand_nf4(from, to); }, {{"values", to}});
  call.amount += from.bytes();
  return call;
}

}  // namespace

std::vector<Workload> nf4_workloads() {
  return {nf4_matmul_workload("NF4 matmul of 1 row", 1),
          nf4_matmul_workload("NF4 matmul of 16 rows", 16),
          {"NF4 expansion", nf4_expansion}};
}

}  // namespace lockstep
