#pragma once

#include <cstdint>
#include <span>

#include "core/device.h"
#include "parallel/parameter.h"

namespace lockstep {

// Anything that can give a part of a parameter: a random draw, a model folder, a checkpoint.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  // Elements [first, first + values.size()) in row-major order. Refuses a parameter that it lacks
  // or has in another shape.
  virtual void read(const Parameter& parameter, int64_t first, std::span<float> values) = 0;
};

// A new model's weights: each element is a function of the seed, its parameter's name and its
// index.
class InitialWeights final : public WeightSource {
 public:
  InitialWeights(uint64_t seed, double deviation) : seed_(seed), deviation_(deviation) {}
  void read(const Parameter& parameter, int64_t first, std::span<float> values) override;

 private:
  uint64_t seed_;
  double deviation_;
};

// Elements [first, first + values.size()) in the order of the parameter's box.
void read_slice(WeightSource& source, const Parameter& parameter, int64_t first,
                std::span<float> values);

// Reads only the rows that the pieces cover, through a small buffer.
void fill_shards(WeightSource& source, std::span<const ParameterShard> pieces, Device& device);

}  // namespace lockstep
