#include "model/layers/block.h"

#include <utility>

#include "autograd/recompute.h"

namespace lockstep::nn {
namespace {

Branch branch(const Pass& pass, const Sublayer& sublayer, Var x, const std::optional<Norm>& after,
              uint64_t dropout_site) {
  if (sublayer.runs_in_chunks() && pass.tape.context().chunk_tokens > 0) {
    const auto chunk = [pass, &sublayer](Tape& tape, const Var& part) {
      return sublayer.forward(pass.on(tape), part);
    };
    // The MLP ends the block, so in a replay only a norm after it needs its output.
    x = in_chunks(pass.tape, chunk, x, !pass.tape.replays() || after);
  } else {
    x = sublayer.forward(pass, std::move(x));
  }
  const Weight bias = pass[sublayer.output_bias()];
  if (!after) return {x, bias, pass.dropout(dropout_site)};
  if (bias) x = residual(pass.tape, {}, {x, bias});
  return {(*after)(pass, x), {}, pass.dropout(dropout_site)};
}

NormedSum add_and_normalize(const Pass& pass, const Var& x, const Branch& term,
                            const std::optional<Norm>& norm) {
  if (norm) return residual_norm(pass.tape, x, term, norm->weights(pass));
  const Var sum = residual(pass.tape, x, term);
  return {sum, sum};
}

}  // namespace

Var Block::forward(const Pass& pass, Var x) const {
  const auto& [before_attention, after_attention, before_mlp, after_mlp, attention, mlp] = layers_;
  Var normed = before_attention ? (*before_attention)(pass, x) : x;
  NormedSum h = add_and_normalize(
      pass, x, branch(pass, *attention, std::move(normed), after_attention, 2 * layer_ + 1),
      before_mlp);
  return residual(pass.tape, h.sum,
                  branch(pass, *mlp, std::move(h.normed), after_mlp, 2 * layer_ + 2));
}

void Block::list_shapes(StepShapes& shapes) const {
  layers_.attention->list_shapes(shapes);
  layers_.mlp->list_shapes(shapes);
}

}  // namespace lockstep::nn
