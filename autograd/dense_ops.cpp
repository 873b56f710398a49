#include <utility>

#include "autograd/ops.h"
#include "core/error.h"

namespace lockstep {

Var embedding(Tape& tape, const Weight& table, const View& ids, const View& order) {
  require(ids.dtype == DType::int32 && order.size() == ids.size(),
          "embedding: {} ids of type {} with an order of {}", ids.size(), name_of(ids.dtype),
          order.size());
  const View rows = table.value();
  Tensor y = tape.per_token(rows.dtype, ids.size(), rows.cols);
  tape.kernels().embedding_forward(rows, ids, y);

  return tape.record(std::move(y), [=](Tape& t, const Tensor& dy) {
    const auto [dtable, write] = table.gradient();
    if (write == Write::overwrite) t.context().backend.device().zero(dtable, Stream::compute);
    t.kernels().embedding_backward(dy, ids, order, dtable);
  });
}

Var linear(Tape& tape, const Var& x, const Weight& weight, const Weight& bias) {
  const View w = weight.value();
  require(x.value.cols == w.cols && x.value.dtype == w.dtype && (!bias || bias.cols() == w.rows),
          "linear: {} features in {} against a {}x{} weight in {} and {} biases", x.value.cols,
          name_of(x.value.dtype), w.rows, w.cols, name_of(w.dtype), bias.cols());
  Tensor y = tape.per_token(w.dtype, x.value.rows, w.rows);
  tape.kernels().matmul(
      {.a = x.value, .b = w, .transpose_b = true, .out = y, .bias = bias.value()});

  return tape.record(std::move(y), [weight, bias, input = tape.save(x), slot = x.gradient](
                                       Tape& t, const Tensor& dy) mutable {
    if (bias) {
      const auto [dbias, write] = bias.gradient();
      t.kernels().sum_rows(dy, dbias, write);
    }
    // The input is let go first, so that its gradient can take its memory.
    const auto [dw, write] = weight.gradient();
    t.kernels().matmul({.a = dy,
                        .transpose_a = true,
                        .b = std::exchange(input, nullptr)(t),
                        .out = dw,
                        .write = write});
    Tensor dx = t.per_token(dy.dtype, dy.rows, weight.cols());
    t.kernels().matmul({.a = dy, .b = weight.value(), .out = dx});
    t.add_gradient(slot, std::move(dx));
  });
}

Var swiglu(Tape& tape, const Var& gate_up) {
  require(gate_up.value.cols % 2 == 0, "swiglu: an odd count of features, {}", gate_up.value.cols);
  Saved make = [x = gate_up.value](Tape& t) {
    Tensor y = t.per_token(x.dtype, x.rows, x.cols / 2);
    t.kernels().swiglu_forward(x, y);
    return y;
  };

  Var y = tape.record(
      make(tape), [x = gate_up.value, slot = gate_up.gradient](Tape& t, const Tensor& dy) mutable {
        Tensor dx = t.writable(std::move(x));
        t.kernels().swiglu_backward(dx, dy, dx);
        t.add_gradient(slot, std::move(dx));
      });
  y.remake = std::move(make);
  return y;
}

}  // namespace lockstep
