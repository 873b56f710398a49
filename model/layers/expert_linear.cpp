#include "model/layers/expert_linear.h"

#include <tuple>
#include <utility>

#include "core/integers.h"

namespace lockstep::nn {

ExpertLinear::ExpertLinear(std::span<const Scope> experts,
                           const std::vector<Linear::Output>& outputs, int64_t inputs, Split split)
    : lora_scale_(static_cast<float>(experts.front().model().options().lora.scale())) {
  Model& model = experts.front().model();
  const int64_t rank = model.options().lora.rank;
  const auto slice_on = [&](Split side, int64_t extent) {
    if (side != split) return TensorSlice{};
    return split_slice(side == Split::row_parallel ? 1 : 0, extent, model.mlp_granule(extent),
                       model.tensor_part());
  };
  const auto held = [](const TensorSlice& slice, int64_t extent) {
    return slice.count == 0 ? extent : slice.count;
  };
  const auto stacked = [&](Kind kind) {
    return Declaration{.kind = kind, .storage = Storage::experts, .experts = std::ssize(experts)};
  };
  const TensorSlice columns = slice_on(Split::row_parallel, inputs);
  weights_.cols = held(columns, inputs);

  Declaration weights = stacked(Kind::matrix);
  weights.quantizable = true;
  std::vector<Declaration> downs(outputs.size(), stacked(Kind::lora_down));
  std::vector<Declaration> ups(outputs.size(), stacked(Kind::lora_up));
  for (const Scope& expert : experts) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int64_t size = outputs[i].size;
      const TensorSlice rows = slice_on(Split::column_parallel, size);
      Projection one = describe_projection(expert / outputs[i].name, size, inputs, Reach::routed);
      weights.parts.push_back({.name = one.module + ".weight",
                               .shape = {size, inputs},
                               .slice = split == Split::row_parallel ? columns : rows});
      if (!one.down_module.empty()) {
        downs[i].parts.push_back(lora_down(one, rank, columns));
        ups[i].parts.push_back(lora_up(one, rank, rows));
      }
      model.add_projection(std::move(one));
    }
  }
  weights_.handle = model.declare(std::move(weights));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int64_t rows = held(slice_on(Split::column_parallel, outputs[i].size), outputs[i].size);
    if (!downs[i].parts.empty()) {
      adapters_.push_back({{model.declare_adapter(std::move(downs[i])), rank, weights_.cols},
                           {model.declare_adapter(std::move(ups[i])), rows, rank},
                           weights_.rows});
    }
    weights_.rows += rows;
  }
}

std::function<Var(Tape&, const Var&, const ExpertRows&)> ExpertLinear::function(
    const Pass& pass) const {
  const auto matrices = [&](const Stack& stack) {
    return ExpertMatrices{pass[stack.handle], stack.rows, stack.cols,
                          round_up(stack.rows * stack.cols, kExpertAlignment)};
  };
  std::vector<std::tuple<ExpertMatrices, ExpertMatrices, int64_t>> adapters;
  for (const auto& [down, up, first] : adapters_) {
    if (pass[down.handle]) adapters.emplace_back(matrices(down), matrices(up), first);
  }
  return [weights = matrices(weights_), adapters, scale = lora_scale_](Tape& tape, const Var& x,
                                                                       const ExpertRows& rows) {
    Var y = grouped_linear(tape, x, weights, rows);
    for (const auto& [down, up, first] : adapters) {
      const Var term = grouped_linear(tape, grouped_linear(tape, x, down, rows), up, rows);
      y = grouped_add(tape, std::move(y), term, first, scale, rows);
    }
    return y;
  };
}

}  // namespace lockstep::nn
