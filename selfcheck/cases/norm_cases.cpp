#include "core/error.h"
#include "selfcheck/cases/cases.h"

namespace lockstep {
namespace {

using reference::Matrix;

constexpr float kNormEpsilon = 1e-3F;

Matrix with_cols(Matrix matrix, int64_t cols) {
  matrix.rows = std::ssize(matrix.values) / cols;
  matrix.cols = cols;
  return matrix;
}

// The fused call must give the bits of the norm alone, here of x + 0.
void check_fused_norm(Trial& trial, const Operand& x, const RmsNorm& apart) {
  const auto like = [&](const View& view) {
    return view ? trial.output(view.dtype, view.rows, view.cols) : View{};
  };
  RmsNorm fused = apart;
  fused.y = like(apart.y);
  fused.inverse_rms = like(apart.inverse_rms);
  fused.mean = like(apart.mean);
  const Residual terms{trial.place(trial.dtype(), {x.view.rows, x.view.cols}),
                       trial.place(trial.dtype(), x.values)};
  trial.kernels().residual_rms_norm(terms, terms.stream, fused);
  trial.expect("fused sum", terms.stream, x.values, kExact);
  trial.expect("fused y", fused.y, trial.read(apart.y), kExact);
}

// The fused call must give the bits of `apart`, which has run on these values, and the bias's
// gradient.
void check_biased_backward(Trial& trial, const RmsNormBackward& apart, const Matrix& dy,
                           const Operand& dweight) {
  RmsNormBackward fused = apart;
  fused.dx = fused.dy = trial.place(trial.dtype(), dy);
  if (apart.dweight) fused.dweight = trial.place(DType::fp32, dweight.values);
  const View dbias = trial.output(DType::fp32, 1, dy.cols);
  trial.kernels().biased_norm_backward(fused, dbias, Write::overwrite);
  trial.expect("fused dx", fused.dx, trial.read(apart.dx), kExact);
  if (apart.dweight)
    trial.expect("fused dweight", fused.dweight, trial.read(apart.dweight), kExact);
  trial.expect("dbias", dbias, reference::column_sums(dy));
}

// The reference sees each head as a row of its own.
void check_general_norm(Trial& trial, const NormShape& shape) {
  const auto [rows, heads, size, centred, has_bias, gap, in_place, frozen, offset] = shape;
  const int64_t cols = heads * size;
  // Far from 0, where a variance taken as a difference of squares would lose digits.
  const Operand x =
      trial.place(trial.dtype(), sum(trial.input(rows, cols).values, {1, 1, {6}}), gap);
  const Operand weight = trial.input(1, size);
  const Operand bias = has_bias ? trial.input(1, size) : Operand{};
  const Operand dy = trial.input(rows, cols, 1, gap);
  const Operand addend = in_place ? Operand{} : trial.input(rows, cols, 1, gap);
  const Operand dweight = frozen ? Operand{} : trial.input(DType::fp32, 1, size);
  const auto output = [&] { return trial.output(trial.dtype(), shape.rows, cols, shape.gap); };
  const RmsNorm norm{weight,
                     kNormEpsilon,
                     in_place ? trial.place(trial.dtype(), x.values, gap).view : output(),
                     trial.output(DType::fp32, rows, heads),
                     centred ? trial.output(DType::fp32, rows, heads) : View{},
                     bias,
                     offset};
  const View dx = in_place ? dy.view : output();
  trial.kernels().rms_norm_forward(in_place ? norm.y : x.view, norm);
  const RmsNormBackward backward{x,  weight,  norm.inverse_rms,  dy,        addend,
                                 dx, dweight, Write::accumulate, norm.mean, offset};
  trial.kernels().rms_norm_backward(backward);

  const Matrix by_head = with_cols(x.values, size);
  const Matrix inputs = centred ? reference::centred(by_head) : by_head;
  const Matrix factors = sum(weight.values, {1, 1, {offset}});
  const reference::Normed normed = reference::rms_norm(inputs, factors, kNormEpsilon);
  const reference::NormGradients gradients =
      reference::rms_norm_backward(inputs, factors, normed.inverse_rms, with_cols(dy.values, size));
  const Matrix own_dx = centred ? reference::centred(gradients.dx) : gradients.dx;
  trial.expect("y", norm.y, with_cols(sum(normed.y, bias.values), cols));
  trial.expect("inverse_rms", norm.inverse_rms, with_cols(normed.inverse_rms, heads));
  if (centred) trial.expect("mean", norm.mean, with_cols(reference::row_means(by_head), heads));
  trial.expect("dx", dx, sum(with_cols(own_dx, cols), addend.values));
  if (!frozen) trial.expect("dweight", dweight, sum(gradients.dweight, dweight.values));
  if (heads == 1) check_fused_norm(trial, x, norm);
  if (heads == 1 && has_bias) check_biased_backward(trial, backward, dy.values, dweight);
}

}  // namespace

KernelCase general_norm_case(const NormShape& shape) {
  return {fmt::format("{} of {} tokens, {} heads of {}", shape.centred ? "LayerNorm" : "RMSNorm",
                      shape.rows, shape.heads, shape.size),
          [shape](Trial& trial) { check_general_norm(trial, shape); }};
}

}  // namespace lockstep
