#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/device.h"
#include "job/world.h"
#include "model/options.h"
#include "model/weight_source.h"
#include "parallel/parameter.h"

namespace lockstep {

// The sum of a hash of each element's parameter name, index and bits, so no layout changes it. Its
// text is 16 hexadecimal digits.
class WeightsHash {
 public:
  // Elements from `first` on, counted in the parameter's slice.
  void add(const Parameter& parameter, int64_t first, std::span<const float> values);

  std::string text() const;
  // Collective: of what all ranks have added.
  std::string text_over(World& world) const;

 private:
  uint64_t sum_ = 0;
};

// Collective: of the weights that the ranks' shards make up.
std::string weights_hash(std::span<const ParameterShard> shards, Device& device, World& world);

// Of a whole model, which it reads through.
std::string weights_hash(const ModelShape& shape, WeightSource& weights);

}  // namespace lockstep
