#include <utility>

#include "autograd/ops.h"
#include "core/error.h"

namespace lockstep {
namespace {

Residual terms_of(const Var& stream, const Branch& branch) {
  const View& x = stream.value;
  const View& y = branch.value.value;
  require(!x || (x.rows == y.rows && x.cols == y.cols && x.dtype == y.dtype),
          "residual: a {}x{} stream in {} and a {}x{} branch in {}", x.rows, x.cols,
          name_of(x.dtype), y.rows, y.cols, name_of(y.dtype));
  require(!branch.bias || branch.bias.cols() == y.cols, "residual: {} biases for {} features",
          branch.bias.cols(), y.cols);
  return {x, y, branch.bias.value(), branch.dropout};
}

Var record_residual(Tape& tape, const Var& stream, const Branch& branch, Tensor sum) {
  return tape.record(std::move(sum), [dstream = stream.value ? stream.gradient : nullptr,
                                      dbranch = branch.value.gradient, bias = branch.bias,
                                      dropout = branch.dropout](Tape& t, Tensor dy) {
    if (dstream) t.add_gradient(dstream, dy);
    if (dropout.threshold != 0) {
      Tensor dropped = t.like(dy);
      t.kernels().residual({.branch = dy, .dropout = dropout}, dropped);
      dy = std::move(dropped);
    }
    if (bias) {
      const auto [dbias, write] = bias.gradient();
      t.kernels().sum_rows(dy, dbias, write);
    }
    t.add_gradient(dbranch, std::move(dy));
  });
}

// The outputs of one norm, before a kernel has filled them.
struct Norm {
  Norm(Tape& tape, const View& x, const Weight& norm_gain, float norm_epsilon)
      : gain(norm_gain),
        epsilon(norm_epsilon),
        y(tape.like(x)),
        inverse_rms(tape.per_token(DType::fp32, x.rows, 1)) {
    require(gain.cols() == x.cols, "rms_norm: {} gains for {} features", gain.cols(), x.cols);
  }
  RmsNorm arguments() const { return {gain.value(), epsilon, y, inverse_rms}; }

  Weight gain;
  float epsilon;
  Tensor y;
  Tensor inverse_rms;
};

Var record_norm(Tape& tape, const Var& x, const Norm& norm) {
  Var y = tape.record(norm.y, [input = x.value, slot = x.gradient, gain = norm.gain,
                               inverse_rms = norm.inverse_rms](Tape& t, Tensor dy) {
    // The stream's gradient from later layers is added in the same pass.
    Tensor dx = t.writable(std::move(dy));
    const auto [dgain, write] = gain.gradient();
    t.kernels().rms_norm_backward({input, gain.value(), inverse_rms, dx, *slot, dx, dgain, write});
    *slot = std::move(dx);
  });
  y.remake = [input = x.value, gain = norm.gain, epsilon = norm.epsilon](Tape& t) {
    const Norm again(t, input, gain, epsilon);
    t.kernels().rms_norm_forward(input, again.arguments());
    return again.y;
  };
  return y;
}

}  // namespace

Var residual(Tape& tape, const Var& stream, const Branch& branch) {
  Tensor sum = tape.like(branch.value.value);
  tape.kernels().residual(terms_of(stream, branch), sum);
  return record_residual(tape, stream, branch, std::move(sum));
}

Var rms_norm(Tape& tape, const Var& x, const Weight& gain, float epsilon) {
  const Norm norm(tape, x.value, gain, epsilon);
  tape.kernels().rms_norm_forward(x.value, norm.arguments());
  return record_norm(tape, x, norm);
}

NormedSum residual_rms_norm(Tape& tape, const Var& stream, const Branch& branch, const Weight& gain,
                            float epsilon) {
  Tensor values = tape.like(branch.value.value);
  const Norm norm(tape, values, gain, epsilon);
  tape.kernels().residual_rms_norm(terms_of(stream, branch), values, norm.arguments());
  const Var sum = record_residual(tape, stream, branch, std::move(values));
  return {sum, record_norm(tape, sum, norm)};
}

}  // namespace lockstep
