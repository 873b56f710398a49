#include "selfcheck/cases/expert_cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

// The kernels that take tokens to their experts, multiply there and bring them back.
namespace lockstep {
namespace {

using reference::Ints;
using reference::Matrix;

Matrix some_rows(const Matrix& matrix, int64_t first, int64_t count) {
  const auto start = matrix.values.begin() + first * matrix.cols;
  return {count, matrix.cols, {start, start + count * matrix.cols}};
}

// Rows before, after and between the groups' matrices belong to none, and must stay as they were.
void check_grouped_matmul(Trial& trial, const Ints& lengths, int64_t outputs, int64_t inputs,
                          MatmulForm form, MatmulOutput output, int64_t gap) {
  constexpr int32_t kSpareRows = 3;
  Ints offsets = reference::offsets_of(lengths);
  for (int32_t& offset : offsets) offset += kSpareRows;
  const int64_t groups = std::ssize(lengths);
  const int64_t rows = offsets.back() + kSpareRows;
  const int64_t step_rows = outputs + kSpareRows;
  const bool forward = form == MatmulForm::b_transposed;
  const bool of_weights = form == MatmulForm::a_transposed;
  const bool adds = output == MatmulOutput::accumulated;
  const DType type = output == MatmulOutput::same ? trial.dtype() : DType::fp32;
  const Operand a = trial.input(rows, forward ? inputs : outputs, 1, gap);
  const Operand b = trial.input(of_weights ? rows : groups * step_rows, inputs, 1, gap);
  Matrix before =
      trial.input(type, of_weights ? groups * step_rows : rows, forward ? outputs : inputs).values;

  Matrix expected = before;
  for (int64_t g = 0; g < groups; ++g) {
    const Matrix left = some_rows(a.values, offsets[g], lengths[g]);
    const Matrix right = of_weights ? some_rows(b.values, offsets[g], lengths[g])
                                    : some_rows(b.values, g * step_rows, outputs);
    const Matrix product = reference::product(of_weights ? reference::transposed(left) : left,
                                              forward ? reference::transposed(right) : right);
    int64_t at = (of_weights ? g * step_rows : offsets[g]) * before.cols;
    for (const double value : product.values) {
      expected.values[at] = adds ? before.values[at] + value : value;
      if (!adds) before.values[at] = std::nan("");
      ++at;
    }
  }

  const View placed = trial.ints(offsets);
  const auto multiply = [&](const View& out, int64_t first, int64_t count) {
    const auto weight = [&](const View& all) { return all.row_range(first * step_rows, outputs); };
    trial.kernels().grouped_matmul(
        {a, of_weights, of_weights ? b.view : weight(b), forward, of_weights ? weight(out) : out,
         adds ? Write::accumulate : Write::overwrite},
        placed.flat_range(first, count + 1), step_rows * (inputs + gap));
  };
  const View together = trial.place(type, before, gap);
  multiply(together, 0, groups);
  trial.expect("out", together, expected);
  const View apart = trial.place(type, before, gap);
  multiply(apart, 0, groups / 2);
  multiply(apart, groups / 2, groups - groups / 2);
  trial.expect("out of two calls", apart, trial.read(together), kExact);
}

void check_permutation(Trial& trial, int64_t tokens, int64_t top_k, int64_t cols, bool weighted) {
  const int64_t k = std::max<int64_t>(top_k, 1);
  Ints slots(tokens * k);
  std::iota(slots.begin(), slots.end(), 0);
  if (top_k > 0) {
    const Ints keys = trial.random_ints(tokens * k, 1 << 20);
    std::ranges::stable_sort(slots, {}, [&](int32_t i) { return keys[i]; });
    for (size_t i = 4; i < slots.size(); i += 5) slots[i] = kNoExpert;
  }
  const Operand x = trial.input(tokens, cols);
  const Operand outputs = trial.input(tokens * k, cols);
  const Operand weights = weighted ? trial.input(DType::fp32, tokens, k) : Operand{};
  const Operand addend = weighted ? trial.input(tokens, cols) : Operand{};

  // A row that no assignment has keeps what it held.
  Matrix permuted = outputs.values;
  Matrix sums = weighted ? addend.values : Matrix{tokens, cols};
  Matrix dots{tokens, k};
  for (int64_t at = 0; at < tokens * k; ++at) {
    const double weight = weighted ? weights.values.values[at] : 1;
    for (int64_t col = 0; col < cols && slots[at] != kNoExpert; ++col) {
      permuted(slots[at], col) = weight * x.values(at / k, col);
      sums(at / k, col) += weight * outputs.values(slots[at], col);
      dots.values[at] += x.values(at / k, col) * outputs.values(slots[at], col);
    }
  }

  const View placed = top_k > 0 ? trial.ints(slots).reshaped(tokens, k) : View{};
  const View combined = weighted ? addend.view : trial.output(trial.dtype(), tokens, cols);
  trial.kernels().unpermute({placed, weights, combined, outputs}, addend);
  trial.expect("tokens", combined, sums);
  const Tolerance tolerance = weighted ? Tolerance{} : kExact;
  const View rows = trial.place(trial.dtype(), outputs.values);
  trial.kernels().permute({placed, weights, x, rows}, {}, {});
  trial.expect("rows", rows, permuted, tolerance);
  const View dweights = trial.output(DType::fp32, tokens, k);
  const View in_place = top_k > 0 ? outputs : x;
  trial.kernels().permute({placed, weights, x, in_place}, outputs, dweights);
  trial.expect("rows in place", in_place, permuted, tolerance);
  trial.expect("dweights", dweights, dots);
}

std::vector<KernelCase> router_cases() {
  constexpr RouterScore kSigmoid = RouterScore::sigmoid;
  const Routing deepseek{
      .score = kSigmoid, .groups = 8, .top_groups = 3, .normalize = true, .scale = 2.5};
  const std::vector<RouterShape> shapes = {
      {6,
       12,
       3,
       {.groups = 3, .top_groups = 2, .normalize = true, .scale = 2, .padding = 1},
       true,
       6},
      {1, 1},
      {9, 8, 2, {.normalize = true}, false, 1},
      {5, 60, 4, {.padding = 2}},
      {5, 72, 8, deepseek, true, 5},
      {3, 7, 7, {.score = kSigmoid}, false, 1},
      {3, 8, 2, {.score = kSigmoid, .groups = 8, .top_groups = 2}, true},
      {2, 40, 6, deepseek, false, 0, 0},
      {4, 33, 4, {.normalize = true}, false, 4, 100},
      {.tokens = 9,
       .experts = kMostExperts,
       .top_k = kMostExpertsPerToken,
       .settings = {.groups = kMostExpertGroups, .top_groups = 20},
       .backward = false},
  };
  std::vector<KernelCase> cases;
  cases.reserve(std::size(shapes));
  for (const RouterShape& shape : shapes) cases.push_back(router_case(shape));
  return cases;
}

std::vector<KernelCase> grouped_matmul_cases() {
  using enum MatmulForm;
  using enum MatmulOutput;
  return {grouped_matmul_case({9, 0, 20}, 16, 24, a_transposed, accumulated),
          grouped_matmul_case({0, 131, 1}, 24, 72, b_transposed, same, 8),
          grouped_matmul_case({5, 0, 128}, 8, 136, plain, same),
          grouped_matmul_case({0, 70, 1}, 136, 8, a_transposed, wide, 8),
          grouped_matmul_case({3}, 16, 8, b_transposed, accumulated),
          grouped_matmul_case({0, 0}, 8, 8, a_transposed, wide),
          grouped_matmul_case({66, 0, 2}, 19, 7, b_transposed, wide, 3),
          grouped_matmul_case({1, 4, 0}, 5, 67, plain, same),
          grouped_matmul_case({17, 0}, 3, 9, a_transposed, same, 1)};
}

}  // namespace

KernelCase grouped_matmul_case(const std::vector<int32_t>& lengths, int64_t outputs, int64_t inputs,
                               MatmulForm form, MatmulOutput output, int64_t gap) {
  constexpr const char* kForms[] = {"A B", "A^T B", "A B^T"};
  return {fmt::format("{} in {} groups with weights of {}x{}, gap {}",
                      kForms[static_cast<int>(form)], lengths.size(), outputs, inputs, gap),
          [=](Trial& trial) {
            check_grouped_matmul(trial, lengths, outputs, inputs, form, output, gap);
          }};
}

KernelCase permutation_case(int64_t tokens, int64_t top_k, int64_t cols, bool weighted) {
  return {fmt::format("{}x{} to {} experts each", tokens, cols, top_k),
          [=](Trial& trial) { check_permutation(trial, tokens, top_k, cols, weighted); }};
}

std::vector<KernelFamily> expert_families() {
  return {{"route", router_cases()},
          {"balance_loss",
           {balance_case(20, 37, {3, 0, 12, 1}), balance_case(9, 5, {}),
            balance_case(300, 4, {250, 20, 30})}},
          {"sort_by_expert",
           {sort_case(37, 3, 6), sort_case(1, 1, 1), sort_case(300, 8, 64),
            sort_case(9, 2, kMostExperts)}},
          {"permute",
           {permutation_case(7, 3, 37, true), permutation_case(5, 6, 264, true),
            permutation_case(9, 1, 1, false), permutation_case(4, 2, 64, false),
            permutation_case(6, 0, 40, true)}},
          {"grouped_matmul", grouped_matmul_cases()}};
}

}  // namespace lockstep
