#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "core/dtype.h"
#include "model/options.h"

namespace lockstep {

enum class ObjectiveKind : uint8_t { lm, distill, dpo };
// Activation checkpointing.
enum class Recompute : uint8_t { none, selective, full };

struct TrainOptions {
  // Exactly one of the two is set.
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  int64_t global_batch = 8;
  int64_t micro_batch = 1;
  bool chooses_micro_batch = false;  // the config says auto
  std::optional<DType> precision;    // default: bf16 where every rank's hardware has it, else fp32
  bool fp8 = false;                  // the blocks' products are in FP8; `precision` is then bf16
  Recompute recompute = Recompute::none;
  std::optional<int64_t> recompute_layers;  // only the first K blocks; default: all
  bool recompute_offload = false;           // fully recomputed blocks keep their inputs on the host
  std::optional<int64_t> mlp_chunk_tokens;
  bool reproducible = false;
  ObjectiveKind objective = ObjectiveKind::lm;
  std::optional<double> max_minutes;
  int64_t max_skipped_steps = 10;  // non-finite steps in a row that stop the run

  // The value of train.precision for a run that computes in `wide`.
  std::string_view precision_name(DType wide) const { return fp8 ? "fp8" : name_of(wide); }
};

// The tokens over which the auxiliary loss compares experts' loads. `batch` is transformers': the
// whole step, with all layers pooled. The others take each layer by itself.
enum class AuxLossScope : uint8_t { batch, layer, row };

// Load balancing for a mixture of experts. The auxiliary loss's weight is part of the ModelShape.
struct BalanceOptions {
  AuxLossScope aux_loss_scope = AuxLossScope::batch;
  double z_loss_coef = 0;
  std::optional<double> bias_update_rate;  // default: DeepSeek-V3's for a new model, else 0
};

struct DistillOptions {
  // forward is KL(teacher || student).
  enum class Direction : uint8_t { forward, reverse };

  std::optional<std::filesystem::path> teacher;  // a MODEL
  std::optional<ModelShape> teacher_shape;       // none if a run has outlived its teacher
  Direction direction = Direction::forward;
  double temperature = 1;
  double weight = 1;  // of temperature^2 * KL; the cross-entropy gets the rest
};

struct DpoOptions {
  double beta = 0.1;
};

}  // namespace lockstep
