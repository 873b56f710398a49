#include <algorithm>

#include "core/integers.h"
#include "kernels/matmul_groups.h"
#include "selfcheck/cases/cases.h"
#include "selfcheck/workloads.h"

// A mixture of experts with as many active weights as the layer's MLP.
namespace lockstep {
namespace {

// Loads from none to twice the mean.
std::vector<int32_t> uneven_experts(const LayerSizes& s) {
  std::vector<int32_t> chosen = random_ids(s.tokens() * s.top_k, s.experts * s.experts);
  for (int32_t& id : chosen) {
    id = static_cast<int32_t>(std::max({id / s.experts, id % s.experts, int64_t{1}}));
  }
  return chosen;
}

Call routing_passes(Arrays& a, const LayerSizes& s) {
  const Routing routing{.logits = a.wide_input(s.tokens(), s.experts),
                        .normalize = true,
                        .experts = a.zeros(DType::int32, s.tokens(), s.top_k),
                        .weights = a.zeros(DType::fp32, s.tokens(), s.top_k)};
  const View probabilities = a.zeros(DType::fp32, s.tokens(), s.experts);
  const BalanceLoss balance{.probabilities = probabilities,
                            .experts = routing.experts,
                            .sequences = a.ints(reference::offsets_of(s.documents)),
                            .gradient_scale = 0.01F,
                            .losses = a.zeros(DType::fp32, s.tokens(), 1),
                            .dprobabilities = a.zeros(DType::fp32, s.tokens(), s.experts)};
  const RoutingGradients d{a.wide_input(s.tokens(), s.top_k), balance.dprobabilities, 0.01F,
                           a.zeros(DType::fp32, s.tokens(), s.experts)};
  const auto run = [=, &a] {
    a.kernels().route(routing, {probabilities});
    a.kernels().balance_loss(balance);
    a.kernels().route_backward(routing, d);
  };
  return moving({routing.logits, probabilities, probabilities, d.dprobabilities, d.dprobabilities,
                 routing.logits, d.dlogits},
                run,
                {{"weights", routing.weights}, {"losses", balance.losses}, {"dlogits", d.dlogits}});
}

enum class Move : uint8_t { to_experts, from_experts, gradient_to_experts };

Call move_tokens(Arrays& a, const LayerSizes& s, Move move) {
  const ExpertSort sort{a.ints(uneven_experts(s)).reshaped(s.tokens(), s.top_k),
                        a.zeros(DType::int32, 1, s.experts + 1),
                        a.zeros(DType::int32, s.tokens(), s.top_k)};
  const View tokens = a.input(s.tokens(), s.hidden());
  const View rows = a.input(sort.slots.size(), s.hidden());
  if (move == Move::to_experts) {
    const auto run = [=, &a] {
      a.kernels().sort_by_expert(sort);
      a.kernels().permute({sort.slots, {}, tokens, rows}, {}, {});
    };
    return moving({tokens, rows}, run, {{"rows", rows}});
  }
  a.kernels().sort_by_expert(sort);
  const Permutation args{sort.slots, a.wide_input(s.tokens(), s.top_k), tokens, rows};
  if (move == Move::from_experts) {
    return moving({rows, tokens}, [=, &a] { a.kernels().unpermute(args, {}); },
                  {{"tokens", tokens}});
  }
  const View outputs = a.input(rows.rows, rows.cols);
  const View dweights = a.zeros(DType::fp32, s.tokens(), s.top_k);
  return moving({tokens, outputs, rows}, [=, &a] { a.kernels().permute(args, outputs, dweights); },
                {{"rows", rows}, {"dweights", dweights}});
}

// One of the down projection's three products. The loop is given the groups' sizes for nothing,
// where in training the host would have to wait for them.
Call expert_product(Arrays& a, const LayerSizes& s, MatmulForm form, bool as_a_loop) {
  std::vector<int32_t> lengths(s.experts);
  for (const int32_t expert : uneven_experts(s)) ++lengths[expert];
  const std::vector<int32_t> offsets = reference::offsets_of(lengths);
  const int64_t rows = offsets.back();
  const int64_t width = round_up(ceil_div(s.mlp, s.top_k), 8);
  const bool of_weights = form == MatmulForm::a_transposed;
  const View weights = of_weights ? a.wide_input(s.experts * s.hidden(), width)
                                  : a.input(s.experts * s.hidden(), width);
  const View first = weights.row_range(0, s.hidden());
  const View x = a.input(rows, width);
  const View y = a.input(rows, s.hidden());
  const Matmul product = of_weights ? Matmul{y, true, x, false, first, Write::accumulate}
                         : form == MatmulForm::plain ? Matmul{y, false, first, false, x}
                                                     : Matmul{x, false, first, true, y};
  const View placed = a.ints(offsets);
  const auto run = [=, &a, groups = s.experts] {
    if (!as_a_loop) return a.kernels().grouped_matmul(product, placed, first.size());
    for (int64_t g = 0; g < groups; ++g) {
      a.kernels().matmul(group_product(product, first.size(), g, offsets[g], offsets[g + 1]));
    }
  };
  return {run,
          RateUnit::flops,
          2 * multiplications_in(product),
          {{"out", of_weights ? weights : product.out}}};
}

}  // namespace

std::vector<Workload> expert_workloads() {
  std::vector<Workload> all = {{"routing", routing_passes, true}};
  for (const auto& named : {std::pair{"sort and permute", Move::to_experts},
                            {"unpermute", Move::from_experts},
                            {"unpermute backward", Move::gradient_to_experts}}) {
    all.push_back({named.first, [=](Arrays& a, const LayerSizes& s) {
                     return move_tokens(a, s, named.second);
                   }});
  }
  for (const auto& named : {std::pair{"experts forward", MatmulForm::b_transposed},
                            {"experts input gradient", MatmulForm::plain},
                            {"experts weight gradient", MatmulForm::a_transposed}}) {
    for (const bool as_a_loop : {false, true}) {
      all.push_back({std::string(named.first) + (as_a_loop ? ", loop" : ""),
                     [=](Arrays& a, const LayerSizes& s) {
                       return expert_product(a, s, named.second, as_a_loop);
                     }});
    }
  }
  return all;
}

}  // namespace lockstep
