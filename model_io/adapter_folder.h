#pragma once

#include <filesystem>
#include <memory>

#include "model/options.h"
#include "model/weight_source.h"

// Reading PEFT folders.
namespace lockstep {

// Inside an adapter's folder: its base, where no other model folder holds that.
constexpr const char* kAdapterBaseFolder = "base_model";

// True if the folder has an adapter_config.json.
bool is_adapter_folder(const std::filesystem::path& folder);

// The shape of a base model once the adapter is merged into it.
ModelShape adapted_shape(const std::filesystem::path& folder, const ModelShape& base_shape);

// The weights of that model.
std::unique_ptr<WeightSource> open_adapted_weights(const std::filesystem::path& folder,
                                                   const ModelShape& base_shape,
                                                   std::unique_ptr<WeightSource> base);

// What the adapter adds to the blocks' projections, as the adapters of a run with these options.
struct AdapterFactors {
  LoraOptions lora;
  std::unique_ptr<WeightSource> weights;
};

// Refuses an adapter that changes a projection in any other way.
AdapterFactors open_adapter_factors(const std::filesystem::path& folder,
                                    const ModelShape& base_shape);

}  // namespace lockstep
