#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "model/projection.h"
#include "model/saved_modules.h"
#include "model/weight_source.h"

namespace lockstep {

// The product up [outputs, rank] x down [rank, inputs].
struct LowRank {
  int64_t rank = 0;
  std::vector<float> down;
  std::vector<float> up;

  // Adds scale times its elements [first, first + values.size()) to the values.
  void add_to(std::span<float> values, int64_t first, float scale) const;
};

// A plain model's weights: those of `base`, with all that LoRA trained merged in.
class MergedWeights final : public WeightSource {
 public:
  MergedWeights(WeightSource& base, WeightSource& adapters, const ModelShape& shape,
                const LoraOptions& lora);
  void read(const Parameter& parameter, int64_t first, std::span<float> values) override;

 private:
  void merge_rows(const Parameter& table, int64_t first, std::span<float> values);
  void load_factors(const Projection& projection);

  WeightSource& base_;
  WeightSource& adapters_;
  LoraOptions lora_;
  std::map<std::string, Projection> adapted_;  // by the name of the matrix
  SavedModules saved_;
  std::string loaded_;  // the parameter whose factors or rows these are
  LowRank factors_;
  std::vector<float> rows_;
};

}  // namespace lockstep
