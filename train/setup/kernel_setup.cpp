#include "train/setup/kernel_setup.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "data/cache/token_cache.h"
#include "job/agreement.h"
#include "train/setup/step_shapes.h"

namespace lockstep {
namespace {

// In a run's folder, and in the cache.
constexpr const char* kChoicesFile = "kernel_choices.json";
constexpr int64_t kMostChoicesBytes = int64_t{64} << 20;
constexpr double kTuningSeconds = 5;

// Choices change only speed and rounding, so a damaged file is no reason to stop.
ChoicesByCard read_choices(const std::filesystem::path& file, const Notify& notify) {
  std::error_code unreachable;
  if (!std::filesystem::exists(file, unreachable)) return {};
  try {
    return nlohmann::json::parse(read_file(file, kMostChoicesBytes)).get<ChoicesByCard>();
  } catch (const std::exception& error) {
    notify(fmt::format("passing over {}: {}", file.string(), error.what()));
    return {};
  }
}

void write_choices(const std::filesystem::path& file, const ChoicesByCard& choices) {
  replace_file(file, nlohmann::json(choices).dump(2) + '\n');
}

void cache_choices(const std::filesystem::path& folder, const std::string& card,
                   const KernelChoices& measured, const Notify& notify) {
  if (folder.empty() || measured.empty()) return;
  // Another job may have added to it meanwhile.
  ChoicesByCard cached = read_choices(folder / kChoicesFile, [](std::string_view /*told*/) {});
  cached[card].insert(measured.begin(), measured.end());
  try {
    make_folders(folder);
    write_choices(folder / kChoicesFile, cached);
  } catch (const Error& error) {
    notify(fmt::format("the choice of kernels is not cached: {}", error.what()));
  }
}

TunableKernels* tunable_kernels(const Placement& placement) {
  return dynamic_cast<TunableKernels*>(&placement.backend->kernels());
}

StepShapes shapes_on_rank(const Config& config, const Placement& placement) {
  const auto& group = placement.mesh->tensor();
  return step_shapes(config, {group.rank(), group.size()}, placement.precision);
}

std::string prepare_every_attention(TunableKernels& kernels, const StepShapes& shapes,
                                    World& world) {
  std::vector<std::string> kinds;
  for (const Attention& largest : shapes.attention) {
    world.heartbeat();
    std::string kind = kernels.prepare_attention(largest);
    if (std::ranges::count(kinds, kind) == 0) kinds.push_back(std::move(kind));
  }
  return fmt::format("{}", fmt::join(kinds, "; and "));
}

// Collective. An algorithm means nothing on another card, and the ranks of a tensor group must cut
// their logits alike. So ranks that differ all keep to the plain way, and this returns false.
bool share_choices(TunableKernels& kernels, const StepShapes& shapes, World& world,
                   const std::function<KernelChoices()>& choose_on_root) {
  const std::vector<std::string> cards = world.all_gather(kernels.identity());
  if (std::ranges::count(cards, cards.front()) != std::ssize(cards)) return false;
  const std::string text = on_root(world, [&] { return nlohmann::json(choose_on_root()).dump(); });
  kernels.tune(shapes, nlohmann::json::parse(text).get<KernelChoices>(), 0, [] {});
  return true;
}

}  // namespace

KernelSetup::KernelSetup(const Config& config, const Placement& placement, World& world,
                         const Notify& notify) {
  TunableKernels* kernels = tunable_kernels(placement);
  if (kernels == nullptr) return;
  const StepShapes shapes = shapes_on_rank(config, placement);
  attention_ = prepare_every_attention(*kernels, shapes, world);
  if (config.train.reproducible) return;
  const auto on_first_rank = [&] { return choose(*kernels, shapes, config, world, notify); };
  if (!share_choices(*kernels, shapes, world, on_first_rank)) {
    summary_ = "none is chosen by measurement, since the ranks' cards or libraries differ";
  }
}

KernelChoices KernelSetup::choose(TunableKernels& kernels, const StepShapes& shapes,
                                  const Config& config, World& world, const Notify& notify) {
  const std::string card = kernels.identity();
  const std::filesystem::path cache = cache_folder(config.data);
  ChoicesByCard record = read_choices(config.run.dir / kChoicesFile, notify);
  KernelChoices& recorded = record[card];
  KernelChoices known = recorded;
  if (!cache.empty()) known.merge(read_choices(cache / kChoicesFile, notify)[card]);

  const Tuning tuning = kernels.tune(shapes, known, kTuningSeconds, [&] { world.heartbeat(); });
  cache_choices(cache, card, tuning.measured, notify);
  const size_t recorded_before = recorded.size();
  recorded.insert(tuning.in_use.begin(), tuning.in_use.end());
  if (recorded.size() > recorded_before) new_record_ = record;
  const auto faster = std::ranges::count_if(
      tuning.in_use, [](const auto& choice) { return choice.second != kPlainChoice; });
  summary_ = fmt::format("{} of {} choices beat the plain way, and {} were measured now", faster,
                         tuning.in_use.size(), tuning.measured.size());
  return tuning.in_use;
}

void KernelSetup::announce(const std::filesystem::path& held_folder, const Notify& notify) const {
  if (!new_record_.empty()) write_choices(held_folder / kChoicesFile, new_record_);
  notify("attention: " + attention_);
  if (!summary_.empty()) notify("kernels: " + summary_);
}

void repeat_kernel_setup(const std::filesystem::path& folder, const Config& config,
                         const Placement& placement, World& world, const Notify& notify) {
  TunableKernels* kernels = tunable_kernels(placement);
  if (kernels == nullptr || config.train.reproducible) return;
  const StepShapes shapes = shapes_on_rank(config, placement);
  prepare_every_attention(*kernels, shapes, world);
  share_choices(*kernels, shapes, world, [&] {
    ChoicesByCard record = read_choices(folder / kChoicesFile, notify);
    if (!record.empty() && !record.contains(kernels->identity())) {
      notify(fmt::format("the run chose its kernels on {}, so here they may round otherwise",
                         record.begin()->first));
    }
    return record[kernels->identity()];
  });
}

}  // namespace lockstep
