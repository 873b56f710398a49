#include "model/parameters.h"

#include <optional>
#include <utility>

#include "model/family.h"
#include "model/lora.h"
#include "model/projections.h"
#include "model/saved_modules.h"
#include "model/token_tables.h"

namespace lockstep {
namespace {

constexpr const char* kLoraGroup = ".lora";

class GroupBuilder {
 public:
  explicit GroupBuilder(std::string name) : group_{std::move(name), {}} {}

  void matrix(std::string name, int64_t outputs, int64_t inputs, TensorSlice slice) {
    add({.name = std::move(name), .shape = {outputs, inputs}, .decays = true, .slice = slice});
  }
  void gain(const std::string& module, int64_t size) {
    add({.name = module + ".weight", .shape = {size}, .initial = Initial::ones});
  }
  void bias(const std::string& module, int64_t size, TensorSlice slice = {}) {
    add({.name = module + ".bias", .shape = {size}, .initial = Initial::zeros, .slice = slice});
  }
  void add(Parameter parameter) {
    parameter.offset = group_.size();
    group_.parameters.push_back(std::move(parameter));
  }
  const FlatParameter& group() const { return group_; }

 private:
  FlatParameter group_;
};

// All of a parameter, unless the projection is split on that side.
TensorSlice slice_on(SplitSide side, const ProjectionSpec& one, TensorPart part) {
  if (side != one.split || side == SplitSide::none) return {};
  return side == SplitSide::outputs ? split_slice(0, one.outputs, one.granule, part)
                                    : split_slice(1, one.inputs, one.granule, part);
}

// Vectors come last, so that the matrices stay aligned.
FlatParameter block_group(const ModelShape& shape, int64_t layer, TensorPart part) {
  const std::vector<ProjectionSpec> projections = block_projections(shape);
  const std::string block = block_name(layer) + '.';
  GroupBuilder builder(block_name(layer));
  for (const ProjectionSpec& one : projections) {
    builder.matrix(block + one.module + ".weight", one.outputs, one.inputs,
                   slice_on(one.split, one, part));
  }
  builder.gain(block + "input_layernorm", shape.hidden_size);
  builder.gain(block + "post_attention_layernorm", shape.hidden_size);
  if (family_of(shape).head_norms) {
    builder.gain(block + "self_attn.q_norm", shape.head_dim);
    builder.gain(block + "self_attn.k_norm", shape.head_dim);
  }
  if (shape.q_lora_rank) builder.gain(block + "self_attn.q_a_layernorm", *shape.q_lora_rank);
  if (shape.kv_lora_rank) builder.gain(block + "self_attn.kv_a_layernorm", *shape.kv_lora_rank);
  for (const ProjectionSpec& one : projections) {
    if (!one.biased) continue;
    builder.bias(block + one.module, one.outputs, slice_on(SplitSide::outputs, one, part));
  }
  if (shape.bias) {
    builder.bias(block + "input_layernorm", shape.hidden_size);
    builder.bias(block + "post_attention_layernorm", shape.hidden_size);
  }
  return builder.group();
}

// The As of one input are neighbours too. A projection that is saved whole needs none.
void add_factors(GroupBuilder& builder, const ModelOptions& options, int64_t layer,
                 const SavedModules& saved, TensorPart part) {
  const std::string block = block_name(layer) + '.';
  auto adapted = adapted_projections(options.shape, options.lora);
  std::erase_if(adapted, [&](const AdaptedProjection& one) {
    return saved.has(block + one.base.module + ".weight");
  });
  for (const auto& [one, down_module] : adapted) {
    if (down_module != one.module) continue;
    builder.matrix(block + one.module + std::string(kLoraDown), options.lora.rank, one.inputs,
                   slice_on(SplitSide::inputs, one, part));
  }
  for (const auto& [one, down_module] : adapted) {
    builder.add({.name = block + one.module + std::string(kLoraUp),
                 .shape = {one.outputs, options.lora.rank},
                 .decays = true,
                 .initial = Initial::zeros,
                 .slice = slice_on(SplitSide::outputs, one, part)});
  }
}

// Each tensor rank holds all the rows. The frozen group gets the starting ones.
void add_copies(GroupBuilder& builder, FlatParameter& frozen, const SavedModules& saved,
                int64_t rows) {
  std::optional<Parameter> starting_rows;
  for (const Parameter& parameter : frozen.parameters) {
    if (saved.has(parameter.name)) {
      builder.add(parameter);
    } else if (rows > 0 && is_token_table(parameter)) {
      builder.add(rows_of(parameter, kTrainedRows, rows));
      starting_rows = rows_of(parameter, kStartingRows, rows);
      starting_rows->offset = frozen.size();
    }
  }
  if (starting_rows) frozen.parameters.push_back(*starting_rows);
}

int64_t count_trained(const std::vector<FlatParameter>& groups) {
  int64_t count = 0;
  for (const FlatParameter& group : groups) count += group.frozen ? 0 : group.size();
  return count;
}

}  // namespace

std::vector<FlatParameter> parameter_groups(const ModelShape& shape, TensorPart part) {
  const auto table = [&](GroupBuilder& builder, const char* name, int64_t rows) {
    builder.matrix(name, rows, shape.hidden_size, split_slice(0, rows, 1, part));
  };
  GroupBuilder embedding("embedding");
  table(embedding, kEmbeddingTable, shape.vocab_size);
  if (family_of(shape).learned_positions) {
    table(embedding, "model.embed_positions.weight", shape.max_position_embeddings);
  }
  std::vector<FlatParameter> groups = {embedding.group()};
  for (int64_t layer = 0; layer < shape.num_hidden_layers; ++layer) {
    groups.push_back(block_group(shape, layer, part));
  }
  GroupBuilder head("head");
  if (!shape.tie_word_embeddings) table(head, kHeadTable, shape.vocab_size);
  head.gain("model.norm", shape.hidden_size);
  if (shape.bias) head.bias("model.norm", shape.hidden_size);
  groups.push_back(head.group());
  return groups;
}

std::vector<FlatParameter> parameter_groups(const ModelOptions& options, TensorPart part) {
  std::vector<FlatParameter> groups = parameter_groups(options.shape, part);
  if (!options.lora) return groups;
  const SavedModules saved(options.shape, options.lora.modules_to_save);
  const int64_t layers = options.shape.num_hidden_layers;
  for (int64_t index = 0; index <= layers + 1; ++index) {
    groups[index].frozen = true;
    GroupBuilder builder(groups[index].name + kLoraGroup);
    if (index > 0 && index <= layers) add_factors(builder, options, index - 1, saved, part);
    add_copies(builder, groups[index], saved, std::ssize(options.lora.trainable_token_indices));
    if (!builder.group().parameters.empty()) groups.push_back(builder.group());
  }
  return groups;
}

bool is_lora_group_of(const FlatParameter& group, const FlatParameter& frozen) {
  return group.name == frozen.name + kLoraGroup;
}

int64_t parameter_count(const ModelShape& shape) { return count_trained(parameter_groups(shape)); }

int64_t trained_parameter_count(const ModelOptions& options) {
  return count_trained(parameter_groups(options));
}

}  // namespace lockstep
