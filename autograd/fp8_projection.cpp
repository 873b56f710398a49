#include "autograd/fp8_projection.h"

#include <utility>

#include "core/error.h"
#include "core/integers.h"

namespace lockstep {
namespace {

void multiply_fp8(Tape& tape, const View& a, const View& a_scale, const View& b,
                  const View& b_scale, Matmul product) {
  product.a = a;
  product.a_scale = a_scale;
  product.b = b;
  product.b_scale = b_scale;
  product.transpose_b = true;
  tape.kernels().matmul(product);
}

}  // namespace

Fp8Projection::Fp8Projection(const Fp8Context& context, Weight weight, bool splits_inputs,
                             bool splits_outputs)
    : context_(&context),
      weight_(std::move(weight)),
      splits_inputs_(splits_inputs && context_->ranks > 1),
      splits_outputs_(splits_outputs && context_->ranks > 1) {
  require(weight_.rows() % kFp8Multiple == 0 && weight_.cols() % kFp8Multiple == 0,
          "FP8 cannot take a weight of {}x{}", weight_.rows(), weight_.cols());
}

Fp8Matrix Fp8Projection::cast_input(Tape& tape, const Fp8Cast& source, Layouts layouts) {
  require(source.cols() == weight_.cols() && source.x.dtype == DType::bf16,
          "FP8: {} features in {} against a {}x{} weight", source.cols(), name_of(source.x.dtype),
          weight_.rows(), weight_.cols());
  return cast_activation(tape, Operand::input, source, layouts);
}

Fp8Matrix Fp8Projection::cast_output_gradient(Tape& tape, const Fp8Cast& source) {
  return cast_activation(tape, Operand::output_gradient, source, {true, !weight_.frozen()});
}

Tensor Fp8Projection::forward(Tape& tape, const Fp8Matrix& x, const View& bias) {
  const Fp8Matrix w = cast_weight(tape, false);
  Tensor y = tape.per_token(DType::bf16, x.values.rows, weight_.rows());
  multiply_fp8(tape, x.values, x.scale, w.values, w.scale, {.out = y, .bias = bias});
  return y;
}

Tensor Fp8Projection::input_gradient(Tape& tape, const Fp8Matrix& dy) {
  const Fp8Matrix w = cast_weight(tape, true);
  Tensor dx = tape.per_token(DType::bf16, dy.values.rows, weight_.cols());
  multiply_fp8(tape, dy.values, dy.scale, w.transposed, w.scale, {.out = dx});
  return dx;
}

void Fp8Projection::add_weight_gradient(Tape& tape, const Fp8Matrix& dy, const Fp8Matrix& x) const {
  const auto [dw, write] = weight_.gradient();
  multiply_fp8(tape, dy.transposed, dy.scale, x.transposed, x.scale, {.out = dw, .write = write});
}

Fp8Matrix Fp8Projection::cast_activation(Tape& tape, Operand operand, Fp8Cast args,
                                         Layouts layouts) {
  const bool input = operand == Operand::input;
  args.format = input ? DType::e4m3 : DType::e5m2;
  Allocator& memory = tape.context().backend.activations();
  const int64_t cols = args.cols();
  const int64_t padded = round_up(args.x.rows, kFp8Multiple);
  // Both layouts get room of one size, so that either can reuse the other's.
  const auto room = [&](int64_t new_rows, int64_t new_cols) {
    return memory.empty(args.format, round_up(tape.context().token_capacity, kFp8Multiple), cols)
        .flat_range(0, new_rows * new_cols)
        .reshaped(new_rows, new_cols);
  };
  Fp8Matrix made{.scale = memory.empty(DType::fp32, 1, 1)};
  if (layouts.values) made.values = room(args.x.rows, cols);
  if (layouts.transposed) made.transposed = room(cols, padded);
  cast(tape, operand, args, made, input ? splits_inputs_ : splits_outputs_);
  return made;
}

Fp8Matrix Fp8Projection::cast_weight(Tape& tape, bool transposed) {
  const bool knows_scale = cast_version_ == context_->weights_version;
  Allocator& memory = tape.context().backend.allocator();
  if (!knows_scale) {
    cast_ = {};
    cast_.scale = memory.empty(DType::fp32, 1, 1);
    cast_version_ = context_->weights_version;
  }
  Tensor Fp8Matrix::*const layout = transposed ? &Fp8Matrix::transposed : &Fp8Matrix::values;
  if (cast_.*layout) return cast_;

  const View wide = weight_.value();
  Fp8Matrix made{.scale = cast_.scale};
  made.*layout = transposed ? memory.empty(DType::e4m3, wide.cols, wide.rows)
                            : memory.empty(DType::e4m3, wide.rows, wide.cols);
  Fp8Cast args{.x = wide};
  if (knows_scale) args.other_scales = cast_.scale;
  cast(tape, Operand::weight, args, made, !knows_scale && (splits_inputs_ || splits_outputs_));
  if (context_->keeps_weights) cast_.*layout = made.*layout;
  return made;
}

// A split matrix gets the scale that the whole one would have.
void Fp8Projection::cast(Tape& tape, Operand operand, Fp8Cast args, const Fp8Matrix& to,
                         bool split) {
  Backend& backend = tape.context().backend;
  Tensor by_rank;
  if (split) {
    by_rank = backend.activations().empty(DType::fp32, context_->ranks, 1);
    args.scale = by_rank.row_range(context_->rank, 1);
    tape.kernels().cast_fp8(args);
    context_->all_gather(by_rank);
    args.other_scales = by_rank.reshaped(1, context_->ranks);
  }
  if (!guesses_) guesses_ = backend.allocator().zeros(DType::fp32, 3, 1);
  args.guess = guesses_.row_range(static_cast<int64_t>(operand), 1);
  args.values = to.values;
  args.transposed = to.transposed;
  args.scale = to.scale;
  tape.kernels().cast_fp8(args);
}

}  // namespace lockstep
