#include "model/decoder.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "model/find_weight.h"
#include "model/parameters.h"
#include "model/projections.h"
#include "model/rope_table.h"
#include "model/saved_modules.h"
#include "model/token_tables.h"

namespace lockstep {

std::vector<Unit> decoder_units(const ModelOptions& options) {
  const size_t last = options.shape.num_hidden_layers + 1;
  std::vector<Unit> units = {{"embedding", {0}, false}};
  for (size_t unit = 1; unit < last; ++unit) {
    units.push_back({block_name(static_cast<int64_t>(unit) - 1), {unit}});
  }
  const bool tied = options.shape.tie_word_embeddings;
  units.push_back({"head", tied ? FlatIndices{last, 0} : FlatIndices{last}});
  if (!options.lora) return units;

  const std::vector<FlatParameter> groups = parameter_groups(options);
  for (Unit& unit : units) {
    for (size_t index = last + 1; index < groups.size(); ++index) {
      if (is_lora_group_of(groups[index], groups[unit.flats[0]])) unit.flats.push_back(index);
    }
  }
  if (tied && trains_embedding(options)) units.back().flats.push_back(units.front().flats.back());
  return units;
}

Decoder::Decoder(const ModelOptions& options, int64_t longest, ShardedState& state)
    : shape_(options.shape),
      peers_(state.mesh().tensor()),
      units_(decoder_units(options)),
      layers_(find_layers(options, state, true)),
      without_adapters_(find_layers(options, state, false)) {
  const ShardedParameter& tables = state.flats().front();
  split_ = {find_parameter(tables, kEmbeddingTable)->slice.first, shape_.vocab_size, peers_.rank(),
            peers_.size(),
            [peers = peers_, &device = state.backend().device()](const Tensor& by_rank) {
              peers.all_gather(device, by_rank);
            }};
  if (layers_.positions) {
    first_position_ = find_parameter(tables, "embed_positions.weight")->slice.first;
    if (longest > shape_.max_position_embeddings) {
      refuse("this {} model has learned {} positions, and {} are needed", shape_.family,
             shape_.max_position_embeddings, longest);
    }
  } else {
    rope_table_ = make_rope_table(shape_.rope_of(0), longest, state.backend());
  }
}

Decoder::Layers Decoder::find_layers(const ModelOptions& options, ShardedState& state,
                                     bool with_lora) const {
  std::vector<ShardedParameter>& groups = state.flats();
  const auto groups_of = [&](size_t unit) {
    WeightGroups found{groups[unit]};
    for (const size_t index : units_[unit].flats) {
      if (with_lora && is_lora_group_of(groups[index].layout, found.own.layout)) {
        found.lora = &groups[index];
      }
    }
    return found;
  };
  Layers layers{.embedding = find_table(groups_of(0), "embed_tokens", options.lora),
                .positions = find_weight(groups_of(0), {"embed_positions"})};
  for (int64_t layer = 0; layer < shape_.num_hidden_layers; ++layer) {
    layers.blocks.emplace_back(options, layer, groups_of(layer + 1), peers_);
  }
  const WeightGroups last = groups_of(units_.size() - 1);
  layers.final_norm = find_norm(last, "model.norm", shape_);
  layers.head =
      shape_.tie_word_embeddings ? layers.embedding : find_table(last, "lm_head", options.lora);
  return layers;
}

std::optional<int64_t> Decoder::layer_of(size_t unit) const {
  if (unit == 0 || unit > layers_.blocks.size()) return std::nullopt;
  return unit - 1;
}

Function Decoder::function(size_t unit, const DecoderInputs& inputs) const {
  return [this, unit, &inputs](Tape& tape, const Var& x) {
    const Layers& layers = inputs.without_adapters ? without_adapters_ : layers_;
    if (unit == 0) return embed(tape, layers, inputs);
    if (unit > layers.blocks.size()) return head(tape, layers, x, inputs);
    return layers.blocks[unit - 1].run(tape, x, inputs, angles(tape, inputs));
  };
}

// A rank that lacks a token's row adds zeros.
Var Decoder::embed(Tape& tape, const Layers& layers, const DecoderInputs& inputs) const {
  Var x = embedding(tape, layers.embedding, inputs.ids, inputs.order, split_.first_id);
  if (layers.positions) {
    x = residual(tape, x,
                 {position_embedding(tape, layers.positions, inputs.documents, first_position_)});
  }
  x = peers_.reduce_scatter_sequence(tape, x);
  if (inputs.dropout.threshold == 0) return x;
  return residual(tape, {}, {.value = x, .dropout = dropout_at(inputs.dropout, 0, peers_)});
}

Var Decoder::head(Tape& tape, const Layers& layers, const Var& x,
                  const DecoderInputs& inputs) const {
  const Var normed = peers_.all_gather_sequence(tape, norm(tape, x, layers.final_norm));
  return inputs.head(tape, normed, layers.head, split_);
}

// Under dynamic scaling a long document's angles depend on its length.
RopeCache Decoder::angles(Tape& tape, const DecoderInputs& inputs) const {
  const auto is_long = [&](int32_t length) { return length > shape_.max_position_embeddings; };
  if (!shape_.outgrows_positions() || std::ranges::none_of(inputs.lengths, is_long)) {
    return {inputs.documents.positions, rope_table_};
  }
  if (!inputs.own_rope_table) {
    Device& device = tape.context().backend.device();
    const int64_t tokens = inputs.documents.positions.size();
    std::vector<int32_t> rows(tokens);
    std::iota(rows.begin(), rows.end(), 0);
    inputs.own_rope_rows = tape.per_token(DType::int32, tokens, 1).reshaped(1, tokens);
    inputs.own_rope_table = tape.per_token(DType::fp32, tokens, shape_.head_dim);
    if (!device.only_counts()) upload_now(device, rows.data(), inputs.own_rope_rows);
    fill_rope_table(shape_.rope_of(0), inputs.lengths, inputs.own_rope_table, device);
  }
  return {inputs.own_rope_rows, inputs.own_rope_table};
}

}  // namespace lockstep
