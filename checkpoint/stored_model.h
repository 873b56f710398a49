#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/dtype.h"
#include "core/text.h"
#include "model/options.h"
#include "model/weight_source.h"
#include "model_io/config_json.h"

namespace lockstep {

class CheckpointReader;
struct Manifest;

struct StoredModel {
  std::filesystem::path folder;  // the model folder, adapter or checkpoint that is read
  ModelShape shape;
  std::unique_ptr<WeightSource> weights;  // with any adapters merged in
  std::optional<DType> precision;         // of training; a Hugging Face folder does not tell
  TokenFacts tokens;
  std::map<std::string, std::string> settings;  // of the run: "data.seq_len" to its value as JSON
};

// Opens a Hugging Face folder or name, a PEFT adapter, a checkpoint, or a run folder. A run folder
// stands for its newest good checkpoint, which takes reading it through; damaged ones are reported
// to `notify`. With no checkpoint left it stands for its model/. A checkpoint's values are verified
// as they are read.
StoredModel open_model(const std::filesystem::path& path_or_name, const Notify& notify);

// A model's or an adapter's.
bool is_hugging_face_folder(const std::filesystem::path& path);

// The base that an adapter's folder names, or any other model itself. It fetches no weights.
std::filesystem::path weights_folder_of(const std::filesystem::path& model);
// Whether opening the model would download those.
bool needs_download(const std::filesystem::path& model);

StoredModel open_adapter_base(const std::filesystem::path& adapter);

// The checkpoint that open_model() would read, or null if it would read a Hugging Face folder.
std::unique_ptr<CheckpointReader> open_checkpoint(const std::filesystem::path& path,
                                                  const Notify& notify);

// `on_block` is called for each block that is read, here and below.
StoredModel model_in_checkpoint(const std::filesystem::path& checkpoint,
                                const std::function<void()>& on_block = {});

// The model that a checkpoint's run began with and keeps frozen: the copy in its run folder, or
// else its model.init_from, if that still holds every one of those weights. Refuses otherwise.
std::unique_ptr<WeightSource> open_starting_model(const CheckpointReader& checkpoint,
                                                  const std::function<void()>& on_block = {});

// The shape alone, reading no weights.
ModelShape stored_model_shape(const std::filesystem::path& path);

// Those of a run or checkpoint; off for a Hugging Face folder.
LoraOptions stored_lora(const std::filesystem::path& path);

// Whether it is a PEFT adapter, or a run or checkpoint of LoRA.
bool has_adapters(const std::filesystem::path& path);

// Whether it, or the base of its adapters, is stored in NF4.
bool is_stored_in_nf4(const std::filesystem::path& path);

// Null unless the weights, quantized if the run's base is, have the hash of the run's frozen model.
std::unique_ptr<WeightSource> as_starting_model(std::unique_ptr<WeightSource> weights,
                                                const Manifest& run);

// TokenFacts::origin alone.
std::optional<std::filesystem::path> stored_model_origin(const std::filesystem::path& path);

}  // namespace lockstep
