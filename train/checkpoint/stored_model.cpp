#include "train/checkpoint/stored_model.h"

#include "model/hub/model_folder.h"
#include "train/checkpoint/newest_good.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// For a path at which there is no checkpoint.
fs::path model_folder_at(const fs::path& path) {
  if (is_model_folder(path)) return path;
  if (is_model_folder(path / "model")) return path / "model";
  std::error_code unseen;
  if (!fs::exists(path, unseen)) refuse("{} does not exist", path.string());
  if (has_identity(path)) refuse("the run in {} has no checkpoint yet", path.string());
  refuse(
      "{} is no model: expected a Hugging Face folder (with config.json), a run folder (with "
      "checkpoints/) or a checkpoint (with manifest.json)",
      path.string());
}

std::unique_ptr<CheckpointReader> checkpoint_at(const fs::path& path, const Notify& notify,
                                                const std::function<void(CheckpointReader&)>& use) {
  if (is_model_folder(path)) return nullptr;
  const auto alone = make_single_world();
  const auto found = newest_good(path, *alone, notify, use).reader;
  // Opened anew, as that reader must not outlive its world.
  return found ? std::make_unique<CheckpointReader>(found->folder()) : nullptr;
}

std::unique_ptr<CheckpointReader> unverified_checkpoint_at(const fs::path& path) {
  return checkpoint_at(
      path, [](std::string_view) {}, [](CheckpointReader&) {});
}

}  // namespace

StoredModel open_model(const fs::path& path, const Notify& notify) {
  auto checkpoint = checkpoint_at(path, notify, [&](CheckpointReader& reader) {
    reader.verify_frames();
    // Where an older one could serve, damage must show before the first value is handed out.
    if (reader.folder() != path) reader.verify_values(kMasters);
  });
  if (!checkpoint) {
    const fs::path folder = model_folder_at(path);
    return {.folder = folder,
            .shape = read_model_shape(folder),
            .weights = open_model_weights(folder),
            .tokens = read_token_facts(folder)};
  }
  const Manifest& manifest = checkpoint->manifest();
  return {checkpoint->folder(), manifest.shape, std::move(checkpoint), manifest.precision,
          manifest.tokens};
}

ModelShape stored_model_shape(const fs::path& path) {
  const auto checkpoint = unverified_checkpoint_at(path);
  return checkpoint ? checkpoint->manifest().shape : read_model_shape(model_folder_at(path));
}

std::optional<fs::path> stored_model_origin(const fs::path& path) {
  const auto checkpoint = unverified_checkpoint_at(path);
  return checkpoint ? checkpoint->manifest().tokens.origin : model_folder_at(path);
}

}  // namespace lockstep
