#include "model/quantized_weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/integers.h"
#include "model/parameters.h"

namespace lockstep {

std::set<std::string> quantized_names(const ModelShape& shape) {
  std::set<std::string> names;
  for (const FlatParameter& flat :
       flat_parameters(ModelOptions{.shape = shape, .quantize = true, .frozen = true})) {
    if (!flat.quantized) continue;
    for (const Parameter& parameter : flat.parameters) names.insert(parameter.name);
  }
  return names;
}

std::optional<std::string> quantization_fault(const ModelOptions& model, int64_t tensor_ranks) {
  if (!holds_nf4(model)) return std::nullopt;
  // Shares have at most two sizes, which the first and the last rank have.
  const int ranks = narrow<int>(tensor_ranks);
  for (const int rank : std::set{0, ranks - 1}) {
    for (const FlatParameter& flat : flat_parameters(model, {rank, ranks})) {
      if (!flat.quantized) continue;
      for (const Parameter& matrix : flat.parameters) {
        const bool columns_are_split = matrix.slice.count != 0 && matrix.slice.axis == 1;
        const int64_t run = columns_are_split ? matrix.slice.count : matrix.size();
        if (run % kNf4BlockSize == 0) continue;
        return fmt::format("needs whole blocks of {} weights, but {} {} {}", kNf4BlockSize,
                           matrix.name, ranks == 1 ? "has" : "would be split into runs of", run);
      }
    }
  }
  return std::nullopt;
}

void QuantizedWeights::read(const Parameter& parameter, int64_t first, std::span<float> values) {
  if (!is_quantized(parameter)) return source_.read(parameter, first, values);
  const int64_t begin = first - first % kNf4BlockSize;
  covering_.resize(round_up(first + std::ssize(values), kNf4BlockSize) - begin);
  blocks_.resize(covering_.size() / kNf4BlockSize);
  source_.read(parameter, begin, covering_);
  quantize(covering_, blocks_);
  dequantize(blocks_, covering_);
  std::copy_n(covering_.begin() + (first - begin), values.size(), values.begin());
}

}  // namespace lockstep
