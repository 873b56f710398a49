#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "core/dtype.h"
#include "core/text.h"
#include "model/hub/config_json.h"
#include "model/options.h"
#include "model/weight_source.h"

namespace lockstep {

struct StoredModel {
  std::filesystem::path folder;  // the model folder or the checkpoint that is read
  ModelShape shape;
  std::unique_ptr<WeightSource> weights;
  std::optional<DType> precision;  // of training; a Hugging Face folder does not tell
  TokenFacts tokens;
};

// Opens a Hugging Face folder, a checkpoint, or a run folder. A run folder stands for its newest
// good checkpoint, which takes reading it through; damaged ones are reported to `notify`. With no
// checkpoint left it stands for its model/. A checkpoint's values are verified as they are read.
StoredModel open_model(const std::filesystem::path& path, const Notify& notify);

// The shape alone, reading no weights.
ModelShape stored_model_shape(const std::filesystem::path& path);

// TokenFacts::origin alone.
std::optional<std::filesystem::path> stored_model_origin(const std::filesystem::path& path);

}  // namespace lockstep
