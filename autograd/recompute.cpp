#include "autograd/recompute.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace lockstep {
namespace {

Tensor replayed_gradient(const TapeContext& context, const Function& function, Tensor x,
                         Tensor dy) {
  Tape tape(context, Keep::everything);
  tape.replay(function, std::move(x));
  return tape.backward(std::move(dy));
}

// Joins the rows that `make` gives for each chunk, in a context that has room for only a chunk.
template <typename Make>
Tensor join_chunks(Tape& tape, const View& like, const Make& make) {
  const int64_t slices = tape.context().slices();
  TapeContext context = tape.context();
  context.token_capacity = std::exchange(context.chunk_tokens, 0);
  const int64_t most = context.token_capacity / slices;
  Tensor joined = tape.like(like);
  for (int64_t first = 0; first < like.rows; first += most) {
    const int64_t count = std::min(most, like.rows - first);
    if (slices > 1) {
      context.slice_tokens = count;
      context.slice_capacity = most;
    }
    context.backend.device().copy(make(context, first, count), joined.row_range(first, count),
                                  Stream::compute);
  }
  return joined;
}

}  // namespace

Function recomputed(Function function) {
  return [function = std::move(function)](Tape& tape, const Var& x) {
    return recomputed_from(tape, function, x, [input = x.value](Tape&) { return input; });
  };
}

Var recomputed_from(Tape& tape, const Function& function, const Var& x, Saved input) {
  return tape.record(Tape(tape.context(), Keep::nothing).forward(function, x.value),
                     [function, input = std::move(input), slot = x.gradient](Tape& t, Tensor dy) {
                       const Tensor values = input(t);
                       t.add_gradient(
                           slot, replayed_gradient(t.context(), function, values, std::move(dy)));
                     });
}

Function selectively_recomputed(Function function) {
  return [function = std::move(function)](Tape& tape, const Var& x) {
    if (!tape.recording()) return function(tape, x);
    auto inner = std::make_shared<Tape>(tape.context(), Keep::costly);
    return tape.nest(x, inner->forward(function, x.value),
                     [inner](Tensor dy) { return inner->backward(std::move(dy)); });
  };
}

Var in_chunks(Tape& tape, const Function& function, const Var& x, bool needs_output) {
  Tensor y;
  if (needs_output) {
    y = join_chunks(tape, x.value, [&](const TapeContext& context, int64_t first, int64_t count) {
      return Tape(context, Keep::nothing).forward(function, x.value.row_range(first, count));
    });
  } else {
    y = tape.like(x.value);
    tape.context().backend.device().zero(y, Stream::compute);
  }
  return tape.record(
      std::move(y), [function, input = tape.save(x), slot = x.gradient](Tape& t, const Tensor& dy) {
        const Tensor values = input(t);
        const auto gradient = [&](const TapeContext& context, int64_t first, int64_t count) {
          return replayed_gradient(context, function, values.row_range(first, count),
                                   dy.row_range(first, count));
        };
        t.add_gradient(slot, join_chunks(t, dy, gradient));
      });
}

}  // namespace lockstep
