#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace lockstep {

enum class OptimizerKind : uint8_t { adamw, muon };
enum class ScheduleKind : uint8_t { constant, linear, cosine, wsd };

struct LossScaleOptions {
  double initial = 65536;
  int64_t growth_interval = 2000;
  double min = 1;
};

// torch.optim.Muon's adjust_lr_fn: how a matrix's shape scales its step.
enum class MuonScaling : uint8_t { match_rms_adamw, original };

struct MuonOptions {
  double momentum = 0.95;
  bool nesterov = true;
  int64_t ns_steps = 5;  // Newton-Schulz iterations
  MuonScaling adjust_lr_fn = MuonScaling::match_rms_adamw;
  double lr_factor = 1;  // Muon's learning rate over that of AdamW, which has the other parameters
};

struct OptimOptions {
  double lr = 3e-4;
  std::array<double, 2> betas = {0.9, 0.95};
  double eps = 1e-8;
  double weight_decay = 0.1;
  double grad_clip = 1.0;  // 0 turns clipping off
  ScheduleKind schedule = ScheduleKind::cosine;
  int64_t warmup_steps = 0;
  std::optional<double> warmup_ratio;  // of total_steps, in place of warmup_steps
  std::optional<int64_t> total_steps;  // default: the run's length
  std::optional<int64_t> decay_steps;  // wsd only; default: a tenth of total_steps
  double min_lr = 0;
  LossScaleOptions loss_scale;
  OptimizerKind name = OptimizerKind::adamw;
  MuonOptions muon;
};

}  // namespace lockstep
