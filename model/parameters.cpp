#include "model/parameters.h"

#include "model/layers/model.h"

namespace lockstep {

std::vector<FlatParameter> parameter_groups(const ModelOptions& options, TensorPart part) {
  return nn::Model(options, part).flats();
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

int64_t trained_parameter_count(const ModelOptions& options) {
  int64_t count = 0;
  for (const FlatParameter& flat : parameter_groups(options)) {
    for (const Parameter& parameter : flat.parameters) count += flat.frozen ? 0 : parameter.size();
  }
  return count;
}

}  // namespace lockstep
