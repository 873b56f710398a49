#include "model/layers/block.h"

#include <utility>

namespace lockstep::nn {
namespace {

// Sequence parallelism: the residual stream has this rank's tokens, and a sublayer works on all.
Branch branch(const Pass& pass, const Sublayer& sublayer, Var x, const std::optional<Norm>& after,
              uint64_t dropout_site) {
  x = pass.tensor.all_gather_sequence(pass.tape, x);
  x = sublayer.forward(pass, std::move(x));
  x = pass.tensor.reduce_scatter_sequence(pass.tape, x);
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
