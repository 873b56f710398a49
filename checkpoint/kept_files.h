#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/checkpoint_reader.h"
#include "job/world.h"
#include "model_io/config_json.h"

// What a run copies into kept/, so that it outlives the files that it began with.
namespace lockstep {

// Keeps the tokenizer's files, or else those in `tokens.origin`, and returns the facts with them.
TokenFacts keep_tokenizer(const std::filesystem::path& run_folder, TokenFacts tokens);

// The kept tokenizer.json, if the run has a checkpoint and `tokenizer` is gone; or, where it was
// only inherited, is no longer the one that the run began with.
std::optional<std::filesystem::path> kept_tokenizer_for(const std::filesystem::path& run_folder,
                                                        const std::string& tokenizer,
                                                        bool inherited);

// Collective: keeps the weights that stay frozen, each rank writing a share. `about` comes without
// shards. With `in_nf4` they are kept as model.quantize holds them. Returns their weights_hash.
std::string keep_starting_model(const std::filesystem::path& run_folder, Manifest about,
                                WeightSource& source, bool in_nf4, World& world);

// Null unless the run has kept, whole as far as sizes tell, the model with this weights_hash.
std::unique_ptr<CheckpointReader> open_kept_model(const std::filesystem::path& run_folder,
                                                  const std::string& hash,
                                                  const std::function<void()>& on_block);

std::filesystem::path kept_model_path(const std::filesystem::path& run_folder);

}  // namespace lockstep
