#include "model/flops.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "model/parameters.h"
#include "model/saved_modules.h"
#include "model/token_tables.h"

namespace lockstep {
namespace {

// Two FLOPs a multiply-add. The backward pass does that again for each factor that has a gradient.
constexpr double kTrainedFlops = 6;
constexpr double kFrozenFlops = 4;

double matrix_flops(bool trained, int64_t elements) {
  return (trained ? kTrainedFlops : kFrozenFlops) * static_cast<double>(elements);
}

double share_of_tokens(const Projection& projection, const ModelShape& shape) {
  if (projection.reach != Reach::routed) return 1;
  return static_cast<double>(shape.num_experts_per_tok) / static_cast<double>(shape.num_experts);
}

// By layer: a token's products with the weights. Each step asks, and a model of many experts is
// slow to declare, so the answers are kept.
const std::vector<double>& block_flops_a_token(const ModelOptions& model) {
  struct Known {
    ModelShape shape;
    LoraOptions lora;
    std::vector<double> flops;
  };
  thread_local std::deque<Known> known;
  for (const Known& one : known) {
    if (one.shape == model.shape && one.lora == model.lora) return one.flops;
  }
  std::vector<double> flops(model.shape.num_hidden_layers);
  for (const Projection& one : block_projections(model)) {
    const int64_t factors = (one.down_module.empty() ? 0 : one.outputs) +
                            (one.down_module == one.module ? one.inputs : 0);
    flops[one.layer] +=
        share_of_tokens(one, model.shape) * (matrix_flops(one.trained, one.outputs * one.inputs) +
                                             matrix_flops(true, model.lora.rank * factors));
  }
  known.push_back({model.shape, model.lora, std::move(flops)});
  return known.back().flops;
}

}  // namespace

AttentionPairs attention_pairs(const ModelShape& shape, std::span<const int32_t> document_lengths) {
  AttentionPairs pairs;
  for (const int64_t length : document_lengths) {
    const int64_t beyond = std::max<int64_t>(length - shape.sliding_window.value_or(length), 0);
    pairs.all += length * (length + 1) / 2;
    pairs.in_window += length * (length + 1) / 2 - beyond * (beyond + 1) / 2;
  }
  return pairs;
}

Flops unit_flops(const ModelOptions& model, size_t unit, int64_t tokens, AttentionPairs pairs) {
  const ModelShape& shape = model.shape;
  const auto layer = static_cast<int64_t>(unit) - 1;
  const auto rows = static_cast<double>(tokens);
  if (layer < 0) return {};
  // The head is a matmul whether it is tied or not.
  if (layer == shape.num_hidden_layers) {
    const Parameter head = token_tables(shape).back();
    const bool trained =
        !model.lora || SavedModules(shape, model.lora.modules_to_save).has(head.name);
    return {0, matrix_flops(trained, head.size()) * rows};
  }
  const int64_t a_pair = shape.num_attention_heads * (shape.qk_head_size() + shape.v_head_size());
  const int64_t count = shape.window_of(layer) == 0 ? pairs.all : pairs.in_window;
  return {kTrainedFlops * static_cast<double>(a_pair) * static_cast<double>(count),
          block_flops_a_token(model)[layer] * rows};
}

Flops training_flops(const ModelOptions& model, int64_t tokens, AttentionPairs pairs) {
  Flops sum;
  for (int64_t unit = 1; unit <= model.shape.num_hidden_layers + 1; ++unit) {
    const Flops one = unit_flops(model, unit, tokens, pairs);
    sum.attention += one.attention;
    sum.rest += one.rest;
  }
  return sum;
}

Flops forward_flops(const ModelShape& shape, int64_t tokens, AttentionPairs pairs) {
  const Flops both = training_flops(ModelOptions{.shape = shape}, tokens, pairs);
  return {both.attention / 3, both.rest / 3};
}

}  // namespace lockstep
