#pragma once

#include <cstdint>
#include <functional>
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

  // Reads all of it through a buffer of `block` elements, and calls use(first, values) for each.
  void read_in_blocks(const Parameter& parameter, int64_t block,
                      const std::function<void(int64_t, std::span<const float>)>& use);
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

// Elements [first, first + values.size()) in the order of the parameter's slice.
void read_slice(WeightSource& source, const Parameter& parameter, int64_t first,
                std::span<float> values);

// Reads only the rows that the shards cover, through a small buffer.
void fill_shards(WeightSource& source, std::span<const ParameterShard> shards, Device& device);

}  // namespace lockstep
