#include "model/layers/mixture_of_experts.h"

#include "core/error.h"

namespace lockstep::nn {
namespace {

// Every tensor rank holds all of it, and it takes no adapter.
Handle declare_router(const Scope& scope, int64_t outputs) {
  const int64_t inputs = scope.shape().hidden_size;
  scope.model().add_projection(describe_projection(scope, outputs, inputs, Reach::router));
  return scope.model().declare({Kind::matrix, {{(scope / "weight").name(), {outputs, inputs}}}});
}

std::vector<Scope> own_experts(const Scope& scope) {
  const auto [first, count] = experts_of(scope.shape().num_experts, scope.model().expert_part());
  require(count > 0, "a rank has none of the {} experts", scope.shape().num_experts);
  std::vector<Scope> experts;
  experts.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    experts.push_back(scope / "experts" / std::to_string(first + i));
  }
  return experts;
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(const Scope& scope, const MixtureOptions& options)
    : shape_(scope.shape()),
      layer_(scope.layer()),
      score_(options.score),
      router_(declare_router(scope / "gate", shape_.num_experts)),
      up_(own_experts(scope),
          {{"gate_proj", shape_.expert_size()}, {"up_proj", shape_.expert_size()}},
          shape_.hidden_size, Split::column_parallel),
      down_(own_experts(scope), {{"down_proj", shape_.hidden_size}}, shape_.expert_size(),
            Split::row_parallel) {
  Model& model = scope.model();
  if (options.balancing_bias) {
    const Parameter bias{.name = (scope / "gate.e_score_correction_bias").name(),
                         .shape = {shape_.num_experts},
                         .initial = Initial::zeros};
    bias_ = model.declare({Kind::bias, {bias}, Storage::buffer});
  }
  model.add_router(bias_);
  if (options.shared_expert.empty() || shape_.shared_expert_size() == 0) return;
  shared_.emplace(scope / options.shared_expert,
                  FeedForwardOptions{.size = shape_.shared_expert_size()});
  if (options.gated_shared_expert) {
    shared_gate_ = declare_router(scope / (options.shared_expert + "_gate"), 1);
  }
}

Var MixtureOfExperts::forward(const Pass& pass, Var x) const {
  x = pass.tensor.all_gather_sequence(pass.tape, x);
  x = term(pass, std::move(x));
  return pass.tensor.reduce_scatter_sequence(pass.tape, x);
}

Var MixtureOfExperts::term(const Pass& pass, Var x) const {
  Tape& tape = pass.tape;
  x.remake = nullptr;  // several ops need it, so it is kept
  const Routes routes = route(tape, x,
                              {.weight = pass[router_],
                               .rule = {.bias = pass[bias_].value(),
                                        .score = score_,
                                        .groups = shape_.n_group,
                                        .top_groups = shape_.topk_group,
                                        .normalize = shape_.norm_topk_prob,
                                        .scale = static_cast<float>(shape_.routed_scaling_factor),
                                        .padding = pass.inputs.padding},
                               .top_k = shape_.num_experts_per_tok,
                               .hook = pass.inputs.router_hook,
                               .layer = layer_});
  Var shared;
  const Var outputs =
      pass.experts.run(tape, routed_experts(pass), permute(tape, x, routes), routes.offsets, [&] {
        if (shared_) shared = shared_expert(pass, *shared_, x);
      });
  return combine(tape, outputs, routes, shared);
}

void MixtureOfExperts::serve_experts(const Pass& pass) const {
  pass.experts.run(pass.tape, routed_experts(pass), {}, {}, {});
}

RoutedExperts MixtureOfExperts::routed_experts(const Pass& pass) const {
  return {.count = shape_.num_experts,
          .top_k = shape_.num_experts_per_tok,
          .width = shape_.hidden_size,
          .dtype = pass[router_].value().dtype,
          .function = [up = up_.function(pass), down = down_.function(pass)](
                          Tape& tape, const Var& x, const ExpertRows& rows) {
            const Var inner = grouped_swiglu(tape, up(tape, x, rows), rows);
            return down(tape, inner, rows);
          }};
}

// Its gate is a router with one expert.
Var MixtureOfExperts::shared_expert(const Pass& pass, const FeedForward& mlp, const Var& x) const {
  Var y = mlp.term(pass, x);
  const Weight gate = pass[shared_gate_];
  if (!gate) return y;
  return combine(pass.tape, y, route(pass.tape, x, {gate, {.score = RouterScore::sigmoid}}));
}

void MixtureOfExperts::list_shapes(StepShapes& shapes) const {
  if (shared_) shared_->list_shapes(shapes);
}

}  // namespace lockstep::nn
