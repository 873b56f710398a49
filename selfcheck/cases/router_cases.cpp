#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "selfcheck/cases/expert_cases.h"
#include "selfcheck/tensors.h"

// The kernels that choose experts and count the choices.
namespace lockstep {
namespace {

using reference::Ints;
using reference::Matrix;
using Doubles = std::vector<double>;

template <typename T>
void expect_integers(Trial& trial, const char* name, const View& view, const std::vector<T>& want) {
  const std::vector<T> found = read_integers<T>(trial.backend(), view);
  trial.expect(name, {view.rows, view.cols, {found.begin(), found.end()}}, DType::fp32,
               {view.rows, view.cols, {want.begin(), want.end()}}, kExact);
}

// A value that no kernel may leave there.
View integer_output(Trial& trial, int64_t rows, int64_t cols) {
  return trial.ints(Ints(rows * cols, -7)).reshaped(rows, cols);
}

struct RoutedExactly {
  RoutedExactly(const Routing& routing, const Doubles& logits, const Ints& chosen) {
    const double largest = std::ranges::max(logits);
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit - largest);
    z_loss = std::pow(largest + std::log(sum), 2);
    for (const double logit : logits) {
      scores.push_back(routing.score == RouterScore::softmax ? std::exp(logit - largest) / sum
                                                             : 1 / (1 + std::exp(-logit)));
    }
    const double total = std::reduce(scores.begin(), scores.end());
    for (const double score : scores) probabilities.push_back(score / total);
    double divisor = 1e-20;
    for (const int32_t expert : chosen) divisor += scores[expert];
    for (const int32_t expert : chosen) {
      weights.push_back(routing.scale * scores[expert] / (routing.normalize ? divisor : 1));
    }
  }

  Doubles scores;
  Doubles probabilities;
  Doubles weights;
  double z_loss = 0;
};

Doubles values_in_row(const Matrix& matrix, int64_t row) {
  if (matrix.rows == 0) return {};
  const auto first = matrix.values.begin() + row % matrix.rows * matrix.cols;
  return {first, first + matrix.cols};
}

// The indices of the largest values, with ties to the lower one.
Ints largest_indices(const Doubles& values, int64_t count) {
  Ints order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int32_t i) { return values[i]; });
  order.resize(count);
  return order;
}

Ints best_experts(const Routing& routing, Doubles values, const Doubles& bias) {
  for (size_t e = 0; e < bias.size(); ++e) values[e] += bias[e];
  const int64_t size = std::ssize(values) / routing.groups;
  Doubles merits;
  for (auto first = values.begin(); first != values.end(); first += size) {
    const Doubles group(first, first + size);
    merits.push_back(0);
    for (const int32_t e : largest_indices(group, std::min<int64_t>(size, 2))) {
      merits.back() += group[e];
    }
  }
  const Ints ranked = largest_indices(merits, routing.groups);
  for (int64_t rank = routing.top_groups; rank < routing.groups; ++rank) {
    std::fill_n(values.begin() + ranked[rank] * size, size, -HUGE_VAL);
  }
  return largest_indices(values, routing.experts.cols);
}

// The same experts if they are distinct and in range, and else others.
Ints valid_experts(Ints chosen, int64_t experts) {
  for (auto each = chosen.begin(); each != chosen.end(); ++each) {
    if (*each < 0 || *each >= experts) *each = 0;
    while (std::find(chosen.begin(), each, *each) != each) {
      *each = static_cast<int32_t>((*each + 1) % experts);
    }
  }
  return chosen;
}

// By central differences, which owe nothing to the kernels' algebra.
Doubles numerical_gradient(Doubles point, const std::function<double(const Doubles&)>& function) {
  constexpr double kStep = 1e-5;
  Doubles gradient;
  for (double& x : point) {
    x += kStep;
    const double above = function(point);
    x -= 2 * kStep;
    gradient.push_back((above - function(point)) / (2 * kStep));
    x += kStep;
  }
  return gradient;
}

void check_router(Trial& trial, const RouterShape& shape) {
  constexpr float kDzLoss = 0.25F;
  const int64_t tokens = shape.tokens;
  const int64_t experts = shape.experts;
  const Operand logits = trial.input(DType::fp32, tokens, experts, shape.deviation);
  const Operand bias = shape.bias ? trial.input(DType::fp32, 1, experts, 0.2F) : Operand{};
  const Operand dweights = trial.input(DType::fp32, tokens, shape.top_k);
  const Operand dprobabilities = shape.dprobability_rows > 0
                                     ? trial.input(DType::fp32, shape.dprobability_rows, experts)
                                     : Operand{};
  Routing routing = shape.settings;
  routing.logits = logits;
  routing.bias = bias;
  routing.experts = integer_output(trial, tokens, shape.top_k);
  routing.weights = trial.output(DType::fp32, tokens, shape.top_k);
  const RouterStatistics statistics{trial.output(DType::fp32, tokens, experts),
                                    trial.output(DType::fp32, tokens, 1),
                                    trial.output(DType::fp32, tokens, 1)};
  const bool in_place = trial.dtype() == DType::fp32 && !shape.bias;
  const View dlogits = in_place ? logits.view : trial.output(trial.dtype(), tokens, experts);
  trial.kernels().route(routing, statistics);
  trial.kernels().route_backward(routing, {dweights, dprobabilities, kDzLoss, dlogits});

  const Ints found = read_integers<int32_t>(trial.backend(), routing.experts);
  Ints choices(found.size(), kNoExpert);
  Matrix weights{tokens, shape.top_k};
  Matrix probabilities{tokens, experts};
  Matrix gradients{tokens, experts};
  Matrix z_losses{tokens, 1};
  Matrix entropies{tokens, 1};
  for (int64_t t = 0; t < tokens - routing.padding; ++t) {
    const Doubles row = values_in_row(logits.values, t);
    const auto own = found.begin() + t * shape.top_k;
    // Among scores that are not finite, or that fp32 cannot tell apart, any valid choice will do.
    const Ints chosen =
        trial.poisoned() || shape.deviation > 10
            ? valid_experts({own, own + shape.top_k}, experts)
            : best_experts(routing, RoutedExactly(routing, row, {}).scores, bias.values.values);
    const RoutedExactly exact(routing, row, chosen);
    const Doubles dweight = values_in_row(dweights.values, t);
    const Doubles dprobability = values_in_row(dprobabilities.values, t);
    const Doubles gradient =
        numerical_gradient(shape.backward ? row : Doubles(), [&](const Doubles& moved) {
          const RoutedExactly at(routing, moved, chosen);
          return std::inner_product(dweight.begin(), dweight.end(), at.weights.begin(), 0.0) +
                 std::inner_product(dprobability.begin(), dprobability.end(),
                                    at.probabilities.begin(), kDzLoss * at.z_loss);
        });
    std::ranges::copy(chosen, &choices[t * shape.top_k]);
    std::ranges::copy(exact.weights, &weights(t, 0));
    std::ranges::copy(exact.probabilities, &probabilities(t, 0));
    std::ranges::copy(gradient, &gradients(t, 0));
    z_losses(t, 0) = exact.z_loss;
    for (const double p : exact.probabilities) entropies(t, 0) -= p == 0 ? 0 : p * std::log(p);
  }
  expect_integers(trial, "experts", routing.experts, choices);
  trial.expect("weights", routing.weights, weights);
  trial.expect("probabilities", statistics.probabilities, probabilities);
  trial.expect("z_losses", statistics.z_losses, z_losses);
  trial.expect("entropies", statistics.entropies, entropies, {.least_scale = 1});
  // The terms of a gradient are about as large as the weights' gradients, and may cancel.
  if (shape.backward) trial.expect("dlogits", dlogits, gradients, {.least_scale = 1});
}

// The low experts get more, and the last gets none. So does every seventh assignment.
Ints uneven_choices(Trial& trial, int64_t count, int64_t experts) {
  Ints chosen = trial.random_ints(count, std::max<int64_t>(experts - 1, 1));
  for (int64_t i = 0; i < count; ++i) chosen[i] = i % 7 == 6 ? kNoExpert : chosen[i] >> i % 3;
  return chosen;
}

void check_sort(Trial& trial, int64_t tokens, int64_t top_k, int64_t experts) {
  const Ints chosen = uneven_choices(trial, tokens * top_k, experts);
  std::vector<int64_t> loads(experts, int64_t{1} << 10);
  const Tensor running = make_longs(trial.backend(), loads);
  const ExpertSort args{trial.ints(chosen).reshaped(tokens, top_k),
                        integer_output(trial, 1, experts + 1), integer_output(trial, tokens, top_k),
                        running};
  trial.kernels().sort_by_expert(args);

  Ints offsets = {0};
  Ints slots(chosen.size(), kNoExpert);
  for (int32_t expert = 0, next = 0; expert < experts; ++expert) {
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (chosen[i] == expert) slots[i] = next++;
    }
    loads[expert] += next - offsets.back();
    offsets.push_back(next);
  }
  expect_integers(trial, "offsets", args.offsets, offsets);
  expect_integers(trial, "slots", args.slots, slots);
  expect_integers(trial, "loads", args.loads, loads);
}

void check_balance(Trial& trial, int64_t tokens, int64_t experts, const Ints& sequences) {
  constexpr int64_t kTopK = 3;
  constexpr float kScale = 0.375F;
  const Operand probabilities = trial.input(DType::fp32, tokens, experts);
  const Ints chosen = trial.random_ints(tokens * kTopK, experts);
  const Ints offsets =
      sequences.empty() ? Ints{0, static_cast<int32_t>(tokens)} : reference::offsets_of(sequences);
  Matrix losses{tokens, 1};
  Matrix gradients{tokens, experts};
  // A batch's counts are in two rows, and too many for 32 bits.
  std::vector<int64_t> batch(2 * experts);
  for (size_t s = 0; s + 1 < offsets.size(); ++s) {
    Doubles loads(experts);
    for (int64_t i = offsets[s] * kTopK; i < offsets[s + 1] * kTopK; ++i) {
      loads[chosen[i]] += static_cast<double>(experts) / (offsets[s + 1] - offsets[s]);
      batch[i % 2 * experts + chosen[i]] += int64_t{1} << 32;
    }
    for (int64_t i = offsets[s] * experts; i < offsets[s + 1] * experts; ++i) {
      losses.values[i / experts] += loads[i % experts] * probabilities.values.values[i];
      gradients.values[i] = kScale * loads[i % experts];
    }
  }
  const Tensor counts = make_longs(trial.backend(), batch);
  BalanceLoss args{.probabilities = probabilities,
                   .experts = trial.ints(chosen).reshaped(tokens, kTopK),
                   .sequences = sequences.empty() ? View{} : trial.ints(offsets),
                   .counts = sequences.empty() ? counts.reshaped(2, experts) : View{},
                   .gradient_scale = kScale,
                   .losses = trial.output(DType::fp32, tokens, 1)};
  trial.kernels().balance_loss(args);
  trial.expect("losses", args.losses, losses);
  args.probabilities = args.losses = {};
  args.dprobabilities = trial.output(DType::fp32, tokens, experts);
  trial.kernels().balance_loss(args);
  trial.expect("dprobabilities", args.dprobabilities, gradients);
}

}  // namespace

KernelCase router_case(const RouterShape& shape) {
  return {fmt::format("{} tokens to {} of {} experts in {} groups, deviation {}", shape.tokens,
                      shape.top_k, shape.experts, shape.settings.groups, shape.deviation),
          [shape](Trial& trial) { check_router(trial, shape); }};
}

KernelCase sort_case(int64_t tokens, int64_t top_k, int64_t experts) {
  return {fmt::format("sort of {}x{} among {} experts", tokens, top_k, experts),
          [=](Trial& trial) { check_sort(trial, tokens, top_k, experts); }};
}

KernelCase balance_case(int64_t tokens, int64_t experts, const std::vector<int32_t>& sequences) {
  return {fmt::format("balance of {} tokens in {} sequences among {} experts", tokens,
                      sequences.size(), experts),
          [=](Trial& trial) { check_balance(trial, tokens, experts, sequences); }};
}

}  // namespace lockstep
