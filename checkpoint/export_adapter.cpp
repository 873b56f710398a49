#include "checkpoint/export_adapter.h"

#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/stored_model.h"
#include "hub/models.h"
#include "model/token_tables.h"
#include "model_io/adapter_folder.h"
#include "model_io/adapter_writer.h"
#include "model_io/model_config.h"
#include "model_io/model_folder.h"
#include "monitor/logs/run_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Whether the folder, with its tables resized, computes as the run's frozen model did.
bool is_base_of(const fs::path& folder, const Manifest& saved) {
  if (!is_model_folder(folder) || is_adapter_folder(folder)) return false;
  try {
    const ModelShape stored = read_model_shape(folder);
    ModelShape shape = stored;
    shape.vocab_size = saved.shape.vocab_size;
    shape.initializer_range = saved.shape.initializer_range;
    shape.router_aux_loss_coef = saved.shape.router_aux_loss_coef;
    if (!shape.outgrows_positions()) {
      shape.max_position_embeddings = saved.shape.max_position_embeddings;
    }
    if (shape != saved.shape) return false;
    // A commit on the hub never changes, though the cache may have let go of it.
    if (hub_name_of(folder) && !saved.identity.fork) return true;
    fetch_weights(folder);
    return as_starting_model(with_any_vocabulary(open_model_weights(folder), stored.vocab_size),
                             saved) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

// A fork's base is its parent's, which its own config need not name.
std::vector<fs::path> possible_bases(const Manifest& saved) {
  std::vector<fs::path> folders;
  const auto add_start = [&](const RunIdentity& run) {
    const std::optional<fs::path> start = path_setting(run.settings, "model.init_from");
    if (start) folders.insert(folders.end(), {locate_model(*start), *start / kRunModel});
  };
  try {
    add_start(saved.identity);
    if (const auto parent = path_setting(saved.identity.settings, "run.fork_from")) {
      add_start(has_identity(*parent) ? read_identity(*parent) : read_manifest(*parent).identity);
    }
    return folders;
  } catch (const Error&) {
    return folders;
  }
}

std::optional<AdapterBase> named_base(const Manifest& saved) {
  for (const fs::path& folder : possible_bases(saved)) {
    if (!is_base_of(folder, saved)) continue;
    const std::optional<HubName> name = hub_name_of(folder);
    AdapterBase base =
        name ? AdapterBase{name->repo, name->revision} : AdapterBase{folder.string()};
    base.multimodal = read_model_config(folder / kConfigJson).multimodal;
    return base;
  }
  return std::nullopt;
}

std::unique_ptr<WeightSource> kept_base(const CheckpointReader& checkpoint) {
  try {
    return open_starting_model(checkpoint);
  } catch (const InputError&) {
    return nullptr;
  }
}

// A checkpoint that was copied elsewhere names where its base was, unless another model is there.
AdapterBase former_base(const Manifest& saved) {
  const std::optional<fs::path> start = path_setting(saved.identity.settings, "model.init_from");
  if (!start || is_hugging_face_folder(*start)) return {};
  const std::optional<HubName> name = parse_hub_name(start->string());
  return name ? AdapterBase{name->repo, name->revision} : AdapterBase{start->string()};
}

}  // namespace

void export_adapter(CheckpointReader& checkpoint, const fs::path& folder, DType dtype) {
  const Manifest& saved = checkpoint.manifest();
  if (!saved.lora) {
    refuse("{} has no adapters: its run trained the whole model, without lora.rank",
           checkpoint.folder().string());
  }
  std::optional<AdapterBase> base = named_base(saved);
  const std::unique_ptr<WeightSource> kept = base ? nullptr : kept_base(checkpoint);
  // transformers reads no experts in 4 bits.
  const bool in_nf4 = has_nf4_base(saved) && saved.shape.num_experts == 0;
  if (!base)
    base = kept ? AdapterBase{.weights = kept.get(), .in_nf4 = in_nf4} : former_base(saved);
  write_adapter_folder(folder, saved.shape, saved.lora, checkpoint, dtype, checkpoint.tokens(),
                       *base);
}

}  // namespace lockstep
