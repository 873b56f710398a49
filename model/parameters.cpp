#include "model/parameters.h"

#include "model/layers/model.h"

namespace lockstep {

std::vector<FlatParameter> parameter_groups(const ModelOptions& options, TensorPart part,
                                            ExpertPart experts) {
  return nn::Model(options, part, experts).flats();
}

std::vector<FlatParameter> parameter_groups(const ModelShape& shape, TensorPart part) {
  return parameter_groups(ModelOptions{.shape = shape}, part);
}

std::vector<Projection> block_projections(const ModelOptions& options) {
  return nn::Model(options, {}).projections();
}

int64_t parameter_count(const ModelShape& shape) {
  return trained_parameter_count({.shape = shape});
}

int64_t active_parameter_count(const ModelShape& shape) {
  int64_t routed = 0;
  for (const Projection& one : block_projections({.shape = shape})) {
    if (one.reach == Reach::routed) routed += one.outputs * one.inputs;
  }
  const int64_t passed_by = shape.num_experts - shape.num_experts_per_tok;
  return parameter_count(shape) - (routed == 0 ? 0 : routed / shape.num_experts * passed_by);
}

int64_t trained_parameter_count(const ModelOptions& options) {
  int64_t count = 0;
  for (const FlatParameter& flat : parameter_groups(options)) {
    if (flat.frozen || flat.buffer) continue;
    for (const Parameter& parameter : flat.parameters) count += parameter.size();
  }
  return count;
}

}  // namespace lockstep
