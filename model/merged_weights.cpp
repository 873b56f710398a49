#include "model/merged_weights.h"

#include <algorithm>

#include "model/parameters.h"
#include "model/token_tables.h"

namespace lockstep {

// Each element's sum has one order, wherever the range begins.
void LowRank::add_to(std::span<float> values, int64_t first, float scale) const {
  const int64_t inputs = std::ssize(down) / rank;
  std::vector<float> sums;
  for (int64_t done = 0; done < std::ssize(values); done += std::ssize(sums)) {
    const int64_t row = (first + done) / inputs;
    const int64_t column = (first + done) % inputs;
    sums.assign(std::min(inputs - column, std::ssize(values) - done), 0);
    for (int64_t inner = 0; inner < rank; ++inner) {
      const float factor = up[row * rank + inner];
      const float* terms = &down[inner * inputs + column];
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * terms[i];
    }
    for (size_t i = 0; i < sums.size(); ++i) values[done + i] += scale * sums[i];
  }
}

MergedWeights::MergedWeights(WeightSource& base, WeightSource& adapters, const ModelShape& shape,
                             const LoraOptions& lora)
    : base_(base), adapters_(adapters), lora_(lora), saved_(shape, lora.modules_to_save) {
  for (const Projection& one : block_projections({.shape = shape, .lora = lora})) {
    if (!one.down_module.empty()) adapted_.emplace(one.module + ".weight", one);
  }
}

void MergedWeights::read(const Parameter& parameter, int64_t first, std::span<float> values) {
  if (saved_.has(parameter.name)) return adapters_.read(parameter, first, values);
  base_.read(parameter, first, values);
  if (is_token_table(parameter)) return merge_rows(parameter, first, values);
  const auto projection = adapted_.find(parameter.name);
  if (projection == adapted_.end()) return;
  if (loaded_ != parameter.name) {
    loaded_.clear();
    load_factors(projection->second);
    loaded_ = parameter.name;
  }
  factors_.add_to(values, first, static_cast<float>(lora_.scale()));
}

void MergedWeights::merge_rows(const Parameter& table, int64_t first, std::span<float> values) {
  const std::vector<int64_t>& ids = lora_.trainable_token_indices;
  if (ids.empty()) return;
  if (loaded_ != table.name) {
    loaded_.clear();
    const Parameter rows = rows_of(table, kTrainedRows, std::ssize(ids));
    rows_.resize(rows.size());
    adapters_.read(rows, 0, rows_);
    loaded_ = table.name;
  }
  replace_rows(ids, rows_, table.shape.back(), first, values);
}

void MergedWeights::load_factors(const Projection& projection) {
  const int64_t rank = factors_.rank = lora_.rank;
  factors_.down.resize(rank * projection.inputs);
  factors_.up.resize(projection.outputs * rank);
  adapters_.read({projection.down_module + std::string(kLoraDown), {rank, projection.inputs}}, 0,
                 factors_.down);
  adapters_.read({projection.module + std::string(kLoraUp), {projection.outputs, rank}}, 0,
                 factors_.up);
}

}  // namespace lockstep
