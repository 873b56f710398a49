#include "autograd/expert_ops.h"

#include <utility>

#include "autograd/nf4_products.h"
#include "autograd/projection_gradients.h"
#include "core/error.h"

namespace lockstep {
namespace {

// As many rows as `like` has, with room for `capacity`.
Tensor rows_like(Tape& tape, const View& like, int64_t cols, int64_t capacity) {
  Allocator& allocator = tape.context().backend.activations();
  return allocator.empty(like.dtype, capacity, cols).row_range(0, like.rows);
}

Tensor room_for_rows(Tape& tape, const View& tokens, int64_t top_k) {
  Allocator& allocator = tape.context().backend.activations();
  return allocator.empty(tokens.dtype, tape.context().token_capacity * top_k, tokens.cols)
      .row_range(0, tokens.rows * top_k);
}

View first_matrix(const ExpertMatrices& matrices, const View& all) {
  return all.flat_range(0, matrices.rows * matrices.cols).reshaped(matrices.rows, matrices.cols);
}

// With the matrices as its `b`.
void multiply_by_experts(Tape& tape, const ExpertMatrices& matrices, Matmul product,
                         const View& offsets) {
  if (matrices.all.is_quantized()) {
    const Nf4Matrix all = matrices.all.nf4();
    const Nf4Matrix first{all.blocks, all.first, matrices.rows, matrices.cols, matrices.cols};
    return grouped_matmul_nf4(tape, product, first, offsets, matrices.step);
  }
  product.b = first_matrix(matrices, matrices.all.value());
  tape.kernels().grouped_matmul(product, offsets, matrices.step);
}

}  // namespace

Routes route(Tape& tape, const Var& x, const Router& router) {
  Kernels& kernels = tape.kernels();
  const int64_t tokens = x.value.rows;
  const int64_t experts = router.weight.rows();
  require(x.value.cols == router.weight.cols() && router.top_k <= experts,
          "route: {} features against a {}x{} router, for the top {}", x.value.cols, experts,
          router.weight.cols(), router.top_k);
  const Tensor logits = tape.per_token(DType::fp32, tokens, experts);
  const Tensor chosen = tape.per_token(DType::int32, tokens, router.top_k);
  const Tensor weights = tape.per_token(DType::fp32, tokens, router.top_k);
  Routing routing = router.rule;
  routing.logits = logits;
  routing.experts = chosen;
  routing.weights = weights;
  kernels.matmul({.a = x.value, .b = router.weight.value(), .transpose_b = true, .out = logits});
  View loads;
  if (router.hook != nullptr) {
    loads = router.hook->route(router.layer, routing);
  } else {
    kernels.route(routing, {});
  }

  Routes routes{
      .slots = tape.like(chosen),
      .offsets = tape.context().backend.activations().empty(DType::int32, 1, experts + 1)};
  kernels.sort_by_expert({chosen, routes.offsets, routes.slots, loads});
  // `routing` only views the three tensors, so the node holds them too.
  routes.weights = tape.record(
      weights,
      [router, routing, logits, chosen, weights, dtype = x.value.dtype, slot = x.gradient,
       input = router.weight.frozen() ? nullptr : tape.save(x)](Tape& t, const Tensor& dy) {
        const Tensor dlogits = t.per_token(dtype, logits.rows, logits.cols);
        const RoutingGradients gradients{.dweights = dy, .dlogits = dlogits};
        if (router.hook != nullptr) {
          router.hook->route_backward(router.layer, routing, gradients);
        } else {
          t.kernels().route_backward(routing, gradients);
        }
        add_projection_gradients(t, router.weight, {}, dlogits, input ? input(t) : Tensor());
        Tensor dx = t.per_token(dtype, logits.rows, router.weight.cols());
        t.kernels().matmul({.a = dlogits, .b = router.weight.value(), .out = dx});
        t.add_gradient(slot, std::move(dx));
      });
  return routes;
}

Var permute(Tape& tape, const Var& x, const Routes& routes) {
  Saved make = [tokens = x.value, slots = routes.slots](Tape& t) {
    Tensor rows = room_for_rows(t, tokens, slots.cols);
    t.kernels().permute({.slots = slots, .tokens = tokens, .rows = rows}, {}, {});
    return rows;
  };
  Var rows = tape.record(
      make(tape), [slots = routes.slots, slot = x.gradient](Tape& t, const Tensor& drows) {
        Tensor dx = t.per_token(drows.dtype, slots.rows, drows.cols);
        t.kernels().unpermute({.slots = slots, .tokens = dx, .rows = drows}, *slot);
        *slot = std::move(dx);
      });
  rows.remake = std::move(make);
  rows.never_kept = true;
  return rows;
}

Var combine(Tape& tape, const Var& rows, const Routes& routes, const Var& addend) {
  const Tensor& weights = routes.weights.value;
  Tensor y = tape.per_token(rows.value.dtype, weights.rows, rows.value.cols);
  tape.kernels().unpermute({routes.slots, weights, y, rows.value}, addend.value);

  return tape.record(
      std::move(y),
      [outputs = rows.value, slots = routes.slots, weights, rows_slot = rows.gradient,
       weights_slot = routes.weights.gradient,
       addend_slot = addend.value ? addend.gradient : nullptr](Tape& t, const Tensor& dy) {
        Tensor drows = outputs.sole_owner() ? outputs : room_for_rows(t, dy, weights.cols);
        Tensor dweights = t.like(weights);
        t.kernels().permute({slots, weights, dy, drows}, outputs, dweights);
        t.add_gradient(rows_slot, std::move(drows));
        t.add_gradient(weights_slot, std::move(dweights));
        if (addend_slot) t.add_gradient(addend_slot, dy);
      });
}

Var grouped_linear(Tape& tape, const Var& x, const ExpertMatrices& weights,
                   const ExpertRows& rows) {
  require(x.value.cols == weights.cols, "grouped_linear: {} features against {}x{} weights",
          x.value.cols, weights.rows, weights.cols);
  Tensor y = rows_like(tape, x.value, weights.rows, rows.capacity);
  multiply_by_experts(tape, weights, {.a = x.value, .transpose_b = true, .out = y}, rows.offsets);

  Saved input = weights.all.frozen() ? nullptr : tape.save(x);
  return tape.record(std::move(y), [weights, rows, input = std::move(input), slot = x.gradient](
                                       Tape& t, const Tensor& dy) mutable {
    // The input is let go first, so that its gradient can take its memory.
    if (input) {
      const Tensor values = std::exchange(input, nullptr)(t);
      const auto [dw, write] = weights.all.gradient(rows.term);
      t.kernels().grouped_matmul({.a = dy,
                                  .transpose_a = true,
                                  .b = values,
                                  .out = first_matrix(weights, dw),
                                  .write = write},
                                 rows.offsets, weights.step);
    }
    Tensor dx = rows_like(t, dy, weights.cols, rows.capacity);
    multiply_by_experts(t, weights, {.a = dy, .out = dx}, rows.offsets);
    t.add_gradient(slot, std::move(dx));
  });
}

Var grouped_swiglu(Tape& tape, const Var& gate_up, const ExpertRows& rows) {
  Saved make = [x = gate_up.value, capacity = rows.capacity](Tape& t) {
    Tensor y = rows_like(t, x, x.cols / 2, capacity);
    t.kernels().swiglu_forward(x, y);
    return y;
  };
  // Whatever remakes the output runs before this node, which may therefore overwrite the input.
  Var y = tape.record(make(tape),
                      [x = gate_up.value, slot = gate_up.gradient](Tape& t, const Tensor& dy) {
                        t.kernels().swiglu_backward(x, dy, x);
                        t.add_gradient(slot, x);
                      });
  y.remake = std::move(make);
  y.never_kept = true;
  return y;
}

Var grouped_add(Tape& tape, Var y, const Var& term, int64_t first, float scale,
                const ExpertRows& rows) {
  require(y.value.sole_owner(), "grouped_add: another op holds the sum's first term");
  const View part = y.value.col_range(first, term.value.cols);
  tape.kernels().copy_columns({.from = term.value, .to = part, .addend = part, .scale = scale});
  return tape.record(std::move(y.value), [=, cols = part.cols, y_slot = y.gradient,
                                          term_slot = term.gradient](Tape& t, Tensor dy) {
    Tensor dterm = rows_like(t, dy, cols, rows.capacity);
    t.kernels().copy_columns({.from = dy.col_range(first, cols), .to = dterm, .scale = scale});
    t.add_gradient(term_slot, std::move(dterm));
    t.add_gradient(y_slot, std::move(dy));
  });
}

}  // namespace lockstep
