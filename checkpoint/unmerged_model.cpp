#include "checkpoint/unmerged_model.h"

#include <memory>
#include <set>
#include <string>
#include <utility>

#include "checkpoint/checkpoint_reader.h"
#include "model/quantized_weights.h"
#include "model/saved_modules.h"
#include "model_io/adapter_folder.h"

namespace lockstep {
namespace {

struct UnmergedWeights final : WeightSource {
  void read(const Parameter& parameter, int64_t first, std::span<float> values) override {
    if (parameter.adapter) return factors->read(parameter, first, values);
    (of_base.contains(parameter.name) ? base : merged)->read(parameter, first, values);
  }

  std::unique_ptr<WeightSource> merged;
  std::unique_ptr<WeightSource> base;
  std::unique_ptr<WeightSource> factors;
  std::set<std::string> of_base;
};

}  // namespace

LoraOptions unmerge_adapters(StoredModel& model) {
  if (!has_adapters(model.folder)) return {};
  auto weights = std::make_unique<UnmergedWeights>();
  weights->of_base = quantized_names(model.shape);
  LoraOptions lora;
  if (is_adapter_folder(model.folder)) {
    StoredModel base = open_adapter_base(model.folder);
    AdapterFactors factors = open_adapter_factors(model.folder, base.shape);
    lora = factors.lora;
    weights->base = std::move(base.weights);
    weights->factors = std::move(factors.weights);
  } else {
    auto checkpoint = std::make_unique<CheckpointReader>(model.folder);
    const LoraOptions& trained = checkpoint->manifest().lora;
    lora = {.rank = trained.rank, .alpha = trained.alpha, .targets = trained.targets};
    // Projections that were trained whole stay wide, as they were then.
    for (const std::string& name : trained.modules_to_save) {
      const SavedModules saved(model.shape, {name});
      const auto is_saved = [&](const std::string& matrix) { return saved.has(matrix); };
      if (std::erase_if(weights->of_base, is_saved) > 0) lora.modules_to_save.push_back(name);
    }
    weights->base = open_starting_model(*checkpoint);
    weights->factors = std::move(checkpoint);
  }
  weights->merged = std::move(model.weights);
  model.weights = std::move(weights);
  return lora;
}

}  // namespace lockstep
