#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "model/options.h"
#include "model/quantized_weights.h"
#include "model/weight_source.h"

namespace lockstep {

// Every parameter of a model as a run begins on `base`: the factors of its adapters are drawn, and
// all else is copied. Both arguments must outlive it.
class LoraStart final : public WeightSource {
 public:
  LoraStart(WeightSource& base, const ModelOptions& model, uint64_t seed);

  void read(const Parameter& parameter, int64_t first, std::span<float> values) override;

 private:
  void read_rows(const Parameter& table, int64_t first, std::span<float> values);

  WeightSource& base_;
  const ModelOptions& model_;
  InitialWeights drawn_;
  std::optional<QuantizedWeights> quantized_;
};

}  // namespace lockstep
