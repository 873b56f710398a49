#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "selfcheck/cases/cases.h"

namespace lockstep {
namespace {

// An operand that reads as rows x cols once the matmul has transposed it, if it does.
Operand matmul_operand(Trial& trial, int64_t rows, int64_t cols, bool transposed, int64_t gap) {
  if (!transposed) return trial.input(rows, cols, 1, gap);
  const Operand stored = trial.input(cols, rows, 1, gap);
  return {stored.view, reference::transposed(stored.values)};
}

// The scores' rounding errors grow with their size, and a back end may round the probabilities to
// the trial's type. Hidden keys weigh 0, and 0 times a poison is NaN.
Tolerance attention_tolerance(const Trial& trial, const AttentionShape& shape) {
  const double rounding = trial.dtype() == DType::fp32 ? 0 : 2 * unit_roundoff(trial.dtype());
  return {2e-6 * shape.sharpness + rounding, true};
}

// The backward pass again, into one matrix, and on through the inverse of a rotation.
void check_rotary_backward(Trial& trial, const Attention& args, AttentionGradients gradients,
                           const AttentionShape& shape, const reference::Ints& positions,
                           const reference::Attended& unrotated, Tolerance tolerance) {
  const Operand table =
      trial.place(DType::fp32, reference::rotations(args.documents.longest, shape.rotated));
  const int64_t turned = args.q.cols + args.k.cols;
  const View all = trial.output(trial.dtype(), args.q.rows, turned + args.v.cols);
  gradients.dq = all.col_range(0, args.q.cols);
  gradients.dk = all.col_range(args.q.cols, args.k.cols);
  gradients.dv = all.col_range(turned, args.v.cols);
  const Rope rotation{
      all.col_range(0, turned),     args.documents.positions, table, true, shape.qk_size,
      shape.qk_size - shape.rotated};
  trial.kernels().rotary_attention_backward(args, gradients, rotation);

  reference::Matrix expected{all.rows, all.cols};
  int64_t first_col = 0;
  for (const reference::Matrix& part :
       {reference::rope(unrotated.dq, positions, table.values, rotation),
        reference::rope(unrotated.dk, positions, table.values, rotation), unrotated.dv}) {
    for (int64_t i = 0; i < part.rows * part.cols; ++i) {
      expected(i / part.cols, first_col + i % part.cols) = part.values[i];
    }
    first_col += part.cols;
  }
  trial.expect("rotated gradients", all, expected, tolerance);
}

void check_attention(Trial& trial, const AttentionShape& shape) {
  const reference::Ints positions = reference::positions_of(shape.lengths);
  const int64_t tokens = std::ssize(positions);
  const Operand q = trial.input(tokens, shape.heads * shape.qk_size, shape.sharpness, shape.gap);
  const Operand k = trial.input(tokens, shape.kv_heads * shape.qk_size, 1, shape.gap);
  const Operand v = trial.input(tokens, shape.kv_heads * shape.v_size, 1, shape.gap);
  const Operand dout = trial.input(tokens, shape.heads * shape.v_size);
  const auto like = [&](const View& view) {
    return trial.output(view.dtype, tokens, view.cols, view.stride - view.cols);
  };
  const Attention args{.q = q,
                       .k = k,
                       .v = v,
                       .heads = shape.heads,
                       .kv_heads = shape.kv_heads,
                       .documents = trial.documents(shape.lengths),
                       .scale = 1 / std::sqrt(static_cast<float>(shape.qk_size)),
                       .window = shape.window,
                       .out = like(dout),
                       .log_sum_exp = trial.output(DType::fp32, tokens, shape.heads),
                       .softcap = shape.softcap};
  const AttentionGradients gradients{dout, like(q), like(k), like(v), like(args.log_sum_exp)};
  trial.kernels().attention_forward(args);
  trial.kernels().attention_backward(args, gradients);

  const reference::Attended expected =
      reference::attention({q.values, k.values, v.values, dout.values, shape.heads, shape.kv_heads,
                            positions, args.scale, shape.window, shape.softcap});
  const Tolerance tolerance = attention_tolerance(trial, shape);
  trial.expect("out", args.out, expected.out, tolerance);
  trial.expect("log_sum_exp", args.log_sum_exp, expected.log_sum_exp, {.poison_spreads = true});
  trial.expect("dv", gradients.dv, expected.dv, tolerance);
  // A score's gradient is the difference of two terms near dout . v, which cancel when one key has
  // all the weight. Their errors stay, so the terms set the scale.
  const double term = args.scale * std::sqrt(static_cast<double>(shape.v_size));
  Tolerance cancelling = tolerance;
  cancelling.least_scale = term;
  trial.expect("dq", gradients.dq, expected.dq, cancelling);
  cancelling.least_scale = term * shape.sharpness;
  trial.expect("dk", gradients.dk, expected.dk, cancelling);
  if (shape.rotated == 0) return;
  check_rotary_backward(trial, args, gradients, shape, positions, expected, cancelling);
}

}  // namespace

KernelCase matmul_case(int64_t rows, int64_t cols, int64_t depth, MatmulForm form,
                       MatmulOutput output, int64_t gap) {
  const auto body = [=](Trial& trial) {
    using enum MatmulOutput;
    const bool transpose_a = form == MatmulForm::a_transposed;
    const bool transpose_b = form == MatmulForm::b_transposed;
    const Operand a = matmul_operand(trial, rows, depth, transpose_a, gap);
    const Operand b = matmul_operand(trial, depth, cols, transpose_b, gap);
    const DType type = output == same || output == biased ? trial.dtype() : DType::fp32;
    const Operand bias =
        output == biased || output == wide_biased ? trial.input(type, 1, cols) : Operand{};
    const Operand out = output == accumulated ? trial.input(type, rows, cols, 1, gap)
                                              : Operand{trial.output(type, rows, cols, gap)};
    trial.kernels().matmul({a, transpose_a, b, transpose_b, out,
                            output == accumulated ? Write::accumulate : Write::overwrite, bias});
    trial.expect("out", out,
                 sum(sum(reference::product(a.values, b.values), bias.values), out.values));
  };
  constexpr const char* kForms[] = {"A B", "A^T B", "A B^T"};
  constexpr const char* kOutputs[] = {"", " + bias", " to fp32", " + bias to fp32", " added"};
  return {fmt::format("{}{}, {}x{} over {}, gap {}", kForms[static_cast<int>(form)],
                      kOutputs[static_cast<int>(output)], rows, cols, depth, gap),
          body};
}

KernelCase attention_case(const AttentionShape& shape) {
  return {fmt::format("attention on documents {}, {}/{} heads of {}/{}, window {}, cap {}",
                      fmt::join(shape.lengths, "+"), shape.heads, shape.kv_heads, shape.qk_size,
                      shape.v_size, shape.window, shape.softcap),
          [shape](Trial& trial) { check_attention(trial, shape); }};
}

}  // namespace lockstep
