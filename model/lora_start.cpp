#include "model/lora_start.h"

#include <algorithm>

#include "model/token_tables.h"

namespace lockstep {

LoraStart::LoraStart(WeightSource& base, const ModelOptions& model, uint64_t seed)
    : base_(base), model_(model), drawn_(seed, model.shape.initializer_range) {
  // A module's copy begins with the values that the frozen model has.
  if (holds_nf4(model) && !model.lora.modules_to_save.empty())
    quantized_.emplace(base, model.shape);
}

void LoraStart::read(const Parameter& parameter, int64_t first, std::span<float> values) {
  if (!parameter.adapter) return (quantized_ ? *quantized_ : base_).read(parameter, first, values);
  for (const Parameter& table : token_tables(model_.shape)) {
    for (const char* kind : {kTrainedRows, kStartingRows}) {
      if (parameter.name == rows_of(table, kind, 0).name) return read_rows(table, first, values);
    }
  }
  drawn_.read(parameter, first, values);
}

void LoraStart::read_rows(const Parameter& table, int64_t first, std::span<float> values) {
  const int64_t width = table.shape.back();
  while (!values.empty()) {
    const int64_t id = model_.lora.trainable_token_indices.at(first / width);
    const int64_t count = std::min(width - first % width, std::ssize(values));
    base_.read(table, id * width + first % width, values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

}  // namespace lockstep
