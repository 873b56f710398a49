#include <fmt/format.h>

#include "checkpoint/stored_model.h"
#include "core/error.h"
#include "launch/config/resolve.h"
#include "model/quantized_weights.h"

namespace lockstep {
namespace {

constexpr const char* kQuantizeKey = "model.quantize";

void warn_of_merged_adapters(const char* key, const std::optional<std::filesystem::path>& path,
                             ModelOptions& model) {
  try {
    if (!path || !has_adapters(*path)) return;
  } catch (const InputError&) {
    return;  // whoever needs that model reports it
  }
  model.notices.push_back(
      fmt::format("the adapters of {} are merged into its weights before those are quantized, "
                  "which can round away much of what they learnt",
                  key));
}

}  // namespace

void resolve_quantization(Config& config, const UserSettings& settings, bool base_is_nf4) {
  ModelOptions& model = config.model;
  if (!settings.mentions(kQuantizeKey)) model.quantize = model.lora && base_is_nf4;
  if (!model.quantize) return;
  if (!model.lora && config.train.objective == ObjectiveKind::lm) {
    settings.refuse_key(kQuantizeKey,
                        "holds only frozen weights in 4 bits, and this run trains them all; set "
                        "lora.rank to train adapters on them");
  }
  check_quantization(config, settings);
  if (model.lora && !config.run.fork_from) {
    warn_of_merged_adapters("model.init_from", model.init_from, model);
  }
  warn_of_merged_adapters("distill.teacher", config.distill.teacher, model);
}

void check_quantization(const Config& config, const UserSettings& settings) {
  if (config.model.quantize && config.train.fp8) {
    settings.refuse_key(kQuantizeKey, "cannot be combined with train.precision: fp8; use bf16");
  }
  if (const auto fault = quantization_fault(config.model, 1)) {
    settings.refuse_key(kQuantizeKey, *fault);
  }
}

}  // namespace lockstep
