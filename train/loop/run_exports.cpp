#include "train/loop/run_exports.h"

#include <fmt/format.h>

#include "checkpoint/catalog.h"
#include "checkpoint/export_adapter.h"
#include "checkpoint/export_damage.h"
#include "checkpoint/resume_policy.h"
#include "checkpoint/stored_model.h"
#include "checkpoint/stored_model_type.h"
#include "core/error.h"
#include "job/agreement.h"
#include "model_io/model_writer.h"

namespace lockstep {
namespace {

// Empty if there is none.
std::string damage_to_exports(const RunContext& run, int64_t step) {
  const std::filesystem::path& folder = run.folder.path();
  const std::filesystem::path checkpoint = Catalog(folder).path_of(step);
  for (const std::filesystem::path& name : export_names(run.config.model)) {
    const std::optional<std::string> damage = find_export_damage(folder / name, checkpoint);
    if (!damage) continue;
    if (std::filesystem::exists(checkpoint)) return *damage;
    refuse(
        "{}, and the finished run has no checkpoint left to write it from; to train it anew, "
        "choose another run.dir",
        *damage);
  }
  return {};
}

}  // namespace

void export_final_model(const RunFolder& folder, int64_t step, World& world) {
  if (world.is_root()) {
    const auto heartbeat = [&world] { world.heartbeat(); };
    CheckpointReader checkpoint(Catalog(folder.held()).path_of(step), heartbeat);
    if (!has_nf4_base(checkpoint.manifest())) {
      const StoredModel model = model_in_checkpoint(checkpoint.folder(), heartbeat);
      write_model_folder(folder.held() / kRunModel, model.shape, *model.weights, export_type(model),
                         model.tokens);
    }
    if (checkpoint.manifest().lora)
      export_adapter(checkpoint, folder.held() / kRunAdapter, DType::fp32);
  }
  world.barrier();
}

void write_exports(RunContext& run, int64_t step) {
  run_collectively(run.world, [&] {
    if (!run.world.is_root()) return;
    run.folder.require_held();
    for (const std::filesystem::path& name : export_names(run.config.model)) {
      if (!is_remnant_of_export(run.folder.held() / name)) continue;
      const std::filesystem::path aside = set_aside_as_damaged(run.folder.held() / name);
      run.console.say(fmt::format("what was left of {}/ is now {}", name.string(),
                                  (run.folder.path() / aside).string()));
    }
  });
  export_final_model(run.folder, step, run.world);
}

void revisit_finished_run(RunContext& run) {
  const int64_t step = std::stoll(
      on_root(run.world, [&] { return std::to_string(run.folder.finished_steps().value()); }));
  const std::string damage = on_root(run.world, [&] { return damage_to_exports(run, step); });
  if (damage.empty()) {
    run.console.say(
        fmt::format("the run in {} is already finished, at step {}; raise {} to extend it",
                    run.folder.path().string(), step, length_key(run.config)));
    return;
  }
  run.console.say(fmt::format("{}; writing it again from the checkpoint of step {}", damage, step));
  write_exports(run, step);
  run.console.say(fmt::format(
      "the model is in {}", (run.folder.path() / export_names(run.config.model).front()).string()));
}

}  // namespace lockstep
