#include "autograd/recompute.h"

#include <memory>
#include <utility>

namespace lockstep {

Function recomputed(Function function) {
  return [function = std::move(function)](Tape& tape, const Var& x) {
    const TapeContext& context = tape.context();
    Tensor y = Tape(context, Keep::nothing).forward(function, x.value);
    return tape.nest(x, std::move(y), [&context, function, input = x.value](Tensor dy) {
      Tape replay(context, Keep::everything);
      replay.forward(function, input);
      return replay.backward(std::move(dy));
    });
  };
}

Function selectively_recomputed(Function function) {
  return [function = std::move(function)](Tape& tape, const Var& x) {
    if (!tape.recording()) return function(tape, x);
    auto inner = std::make_shared<Tape>(tape.context(), Keep::costly);
    return tape.nest(x, inner->forward(function, x.value),
                     [inner](Tensor dy) { return inner->backward(std::move(dy)); });
  };
}

}  // namespace lockstep
