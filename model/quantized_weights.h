#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/nf4.h"
#include "model/quantization.h"
#include "model/weight_source.h"

// Which weights model.quantize holds in NF4, and the values that they then have.
namespace lockstep {

// The blocks' projections and experts. As in transformers, tables and routers stay wide.
std::set<std::string> quantized_names(const ModelShape& shape);

// Why the model's matrices, split among that many tensor ranks, are no whole blocks, if so.
std::optional<std::string> quantization_fault(const ModelOptions& model, int64_t tensor_ranks);

// The weights of `source`, which must outlive it, as they are after quantization.
class QuantizedWeights final : public WeightSource {
 public:
  QuantizedWeights(WeightSource& source, const ModelShape& shape)
      : source_(source), names_(quantized_names(shape)) {}

  bool is_quantized(const Parameter& parameter) const { return names_.contains(parameter.name); }
  void read(const Parameter& parameter, int64_t first, std::span<float> values) override;

 private:
  WeightSource& source_;
  std::set<std::string> names_;
  std::vector<float> covering_;
  std::vector<Nf4Block> blocks_;
};

}  // namespace lockstep
