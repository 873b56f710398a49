#pragma once

#include <filesystem>
#include <string>

#include "model_io/model_writer.h"

namespace lockstep {

// The model that an adapter goes onto.
struct AdapterBase {
  std::string name;  // a folder, or a repository on the hub; empty if it is lost
  std::string revision;
  // In place of those, where no folder holds the model: it is written inside the adapter's.
  WeightSource* weights = nullptr;
  bool in_nf4 = false;      // how those weights are written
  bool multimodal = false;  // so that the adapted modules lie one level deeper
};

// Writes a folder that PEFT loads onto the base. It appears as that of write_model_folder() does.
void write_adapter_folder(const std::filesystem::path& folder, const ModelShape& shape,
                          const LoraOptions& lora, WeightSource& adapters, DType dtype,
                          const TokenFacts& tokens, const AdapterBase& base);

}  // namespace lockstep
