#include "autograd/fp8_ops.h"

#include <functional>
#include <utility>

namespace lockstep {
namespace {

// Gives the transpose of a projection's input, which only its weight's gradient needs.
using SavedFp8 = std::function<Fp8Matrix(Tape&)>;

struct Fp8Forward {
  Tensor y;
  SavedFp8 input;
};

// Projects what `source` makes of x. If selective recompute has a `remake` for x, the backward pass
// casts it again; otherwise it keeps one byte for each element.
Fp8Forward project_in_fp8(Tape& tape, Fp8Projection& projection, Fp8Source source, const View& x,
                          const Saved& remake, const View& bias = {}) {
  const bool needed = tape.recording() && !projection.weight().frozen();
  const bool kept = needed && (tape.keeps_everything() || !remake);
  Fp8Matrix input = projection.cast_input(tape, {source, x}, {.values = true, .transposed = kept});
  Fp8Forward done{projection.forward(tape, input, bias)};
  input.values = {};
  if (kept) {
    done.input = [input](Tape&) { return input; };
  } else if (needed) {
    done.input = [&projection, source, remake](Tape& t) {
      const Tensor again = remake(t);
      return projection.cast_input(t, {source, again}, {.transposed = true});
    };
  }
  return done;
}

// Gives the weight its gradient, and returns the input's, which can take the memory that is let go.
Tensor backward_in_fp8(Tape& tape, Fp8Projection& projection, Fp8Matrix dy, SavedFp8& input) {
  if (input) projection.add_weight_gradient(tape, dy, std::exchange(input, nullptr)(tape));
  dy.transposed = {};
  return projection.input_gradient(tape, dy);
}

}  // namespace

Var fp8_linear(Tape& tape, const Var& x, Fp8Projection& projection, const Weight& bias) {
  Fp8Forward done =
      project_in_fp8(tape, projection, Fp8Source::plain, x.value, x.remake, bias.value());
  return tape.record(std::move(done.y), [&projection, bias, input = std::move(done.input),
                                         slot = x.gradient](Tape& t, Tensor dy) mutable {
    if (!bias.frozen()) {
      const auto [dbias, write] = bias.gradient();
      t.kernels().bias_gradient(dy, dbias, write);
    }
    Fp8Matrix gradient = projection.cast_output_gradient(t, {.x = dy});
    dy = {};
    t.add_gradient(slot, backward_in_fp8(t, projection, std::move(gradient), input));
  });
}

Var fp8_swiglu_mlp(Tape& tape, const Var& x, Fp8Projection& gate_up, Fp8Projection& down) {
  Fp8Forward first = project_in_fp8(tape, gate_up, Fp8Source::plain, x.value, x.remake);
  Fp8Forward second = project_in_fp8(tape, down, Fp8Source::swiglu, first.y,
                                     [wide = first.y](Tape&) { return wide; });
  return tape.record(
      std::move(second.y),
      [&gate_up, &down, wide = std::move(first.y), input = std::move(first.input),
       inner = std::move(second.input), slot = x.gradient](Tape& t, Tensor dy) mutable {
        Fp8Matrix gradient = down.cast_output_gradient(t, {.x = dy});
        dy = {};
        Tensor dinner = backward_in_fp8(t, down, std::move(gradient), inner);
        gradient = gate_up.cast_output_gradient(t, {Fp8Source::swiglu_gradient, wide, dinner});
        wide = dinner = {};
        t.add_gradient(slot, backward_in_fp8(t, gate_up, std::move(gradient), input));
      });
}

}  // namespace lockstep
