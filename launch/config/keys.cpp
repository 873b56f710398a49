#include "launch/config/keys.h"

#include <cmath>
#include <limits>

#include "model/hub/shape_fields.h"

namespace lockstep {
namespace {

constexpr int64_t kMostCount = std::numeric_limits<int32_t>::max();
constexpr int64_t kMostSteps = 1'000'000'000'000;
constexpr int64_t kMostThreads = 4096;
// The kernels take these as floats.
constexpr double kLeastFloat = 1e-37;
constexpr double kMostFloat = 1e38;
constexpr double kLeastTime = 1e-9;
constexpr double kMostTime = 1e7;

Key shape_key(const ShapeField& field, ModelShape& shape) {
  std::string name = "model." + std::string(field.name);
  if (const auto* size = std::get_if<int64_t ModelShape::*>(&field.member)) {
    return key(name, shape.**size, whole_number(std::lround(field.least), std::lround(field.most)));
  }
  if (const auto* real = std::get_if<double ModelShape::*>(&field.member)) {
    return key(name, shape.**real, number(field.least, field.most));
  }
  return key(name, shape.*std::get<bool ModelShape::*>(field.member), boolean());
}

std::vector<Key> run_keys(RunOptions& run) {
  return {
      key("run.dir", run.dir, path()),
      key("run.fork_from", run.fork_from, or_null(path())),
      key("run.seed", run.seed, any_64_bits()),
      key("run.device", run.device, one_of<DeviceKind>({"auto", "cpu", "cuda"})),
      key("run.threads", run.threads, or_auto(whole_number(1, kMostThreads))),
      key("run.peak_tflops", run.peak_tflops, or_auto(number(1e-9, 1e9))),
  };
}

std::vector<Key> model_keys(ModelOptions& model) {
  std::vector<Key> keys = {
      key("model.init_from", model.init_from, or_null(path())),
      fixed_key("model.family", json_string("llama")),
  };
  for (const ShapeField& field : shape_fields()) keys.push_back(shape_key(field, model.shape));
  keys.push_back(fixed_key("model.hidden_act", json_string("silu")));
  keys.push_back(fixed_key("model.rope_scaling", "null"));
  keys.push_back(fixed_key("model.sliding_window", "null"));
  keys.push_back(key("model.dropout", model.dropout, number(0, 0.999)));
  return keys;
}

std::vector<Key> data_keys(DataOptions& data) {
  return {
      key("data.train", data.train, sources()),
      key("data.valid", data.valid, sources()),
      key("data.tokenizer", data.tokenizer, tokenizer_name()),
      key("data.seq_len", data.seq_len, whole_number(1, kMostCount)),
      key("data.packing", data.packing, one_of<Packing>({"auto", "split", "whole", "none"})),
      key("data.overlong", data.overlong, one_of<Overlong>({"split", "truncate", "drop"})),
      key("data.shuffle", data.shuffle, boolean()),
      key("data.separator", data.separator, or_null(text())),
      key("data.text_field", data.text_field, text()),
      key("data.bos_token", data.bos_token, or_null(text())),
      key("data.eos_token", data.eos_token, or_null(text())),
  };
}

std::vector<Key> train_keys(TrainOptions& train) {
  return {
      key("train.steps", train.steps, or_null(whole_number(1, kMostSteps))),
      key("train.epochs", train.epochs, or_null(whole_number(1, kMostCount))),
      key("train.global_batch", train.global_batch, whole_number(1, kMostCount)),
      key("train.micro_batch", train.micro_batch, whole_number(1, kMostCount)),
      key("train.precision", train.precision, or_auto(one_of<DType>({"fp32", "bf16", "fp16"}))),
      key("train.recompute", train.recompute, one_of<Recompute>({"none", "selective", "full"})),
      key("train.recompute_layers", train.recompute_layers, or_null(whole_number(0, kMostCount))),
      key("train.reproducible", train.reproducible, boolean()),
      fixed_key("train.objective", json_string("lm")),
      key("train.max_minutes", train.max_minutes, or_null(number(kLeastTime, kMostTime))),
      key("train.max_skipped_steps", train.max_skipped_steps, whole_number(1, kMostSteps)),
  };
}

std::vector<Key> optim_keys(OptimOptions& optim) {
  LossScaleOptions& scale = optim.loss_scale;
  return {
      key("optim.lr", optim.lr, number(0, kMostFloat)),
      key("optim.betas", optim.betas, two_decay_rates()),
      key("optim.eps", optim.eps, number(kLeastFloat, kMostFloat)),
      key("optim.weight_decay", optim.weight_decay, number(0, kMostFloat)),
      key("optim.grad_clip", optim.grad_clip, or_off(number(0, kMostFloat), 0)),
      key("optim.schedule", optim.schedule,
          one_of<ScheduleKind>({"constant", "linear", "cosine", "wsd"})),
      key("optim.warmup_steps", optim.warmup_steps, whole_number(0, kMostSteps)),
      key("optim.total_steps", optim.total_steps, or_auto(whole_number(1, kMostSteps))),
      key("optim.decay_steps", optim.decay_steps, or_null(whole_number(1, kMostSteps))),
      key("optim.min_lr", optim.min_lr, number(0, kMostFloat)),
      key("optim.loss_scale.initial", scale.initial, number(kLeastFloat, kMostFloat)),
      key("optim.loss_scale.growth_interval", scale.growth_interval, whole_number(1, kMostSteps)),
      key("optim.loss_scale.min", scale.min, number(kLeastFloat, kMostFloat)),
  };
}

std::vector<Key> parallel_keys(ParallelOptions& parallel) {
  return {
      key("parallel.zero_stage", parallel.zero_stage, whole_number(0, 3)),
      key("parallel.offload", parallel.offload, one_of<Offload>({"none", "optimizer", "all"})),
      fixed_key("parallel.shard_group", json_string("all")),
      fixed_key("parallel.tensor", "1"),
      fixed_key("parallel.pipeline", "1"),
      key("parallel.timeout_seconds", parallel.timeout_seconds, number(kLeastTime, kMostTime)),
  };
}

std::vector<Key> cadence_keys(CheckpointOptions& checkpoint, EvalOptions& eval) {
  return {
      key("checkpoint.every", checkpoint.every, or_off(whole_number(0, kMostSteps), 0)),
      key("checkpoint.keep", checkpoint.keep, or_off(whole_number(1, kMostSteps), kMostSteps)),
      key("checkpoint.keep_every", checkpoint.keep_every, or_null(whole_number(1, kMostSteps))),
      key("eval.every", eval.every, or_off(whole_number(0, kMostSteps), 0)),
  };
}

}  // namespace

std::vector<Key> keys_of(Config& config) {
  std::vector<Key> keys;
  for (const auto& section :
       {run_keys(config.run), model_keys(config.model), data_keys(config.data),
        train_keys(config.train), optim_keys(config.optim), parallel_keys(config.parallel),
        cadence_keys(config.checkpoint, config.eval)}) {
    keys.insert(keys.end(), section.begin(), section.end());
  }
  return keys;
}

std::vector<std::string> key_names() {
  Config unused;
  std::vector<std::string> names;
  for (const Key& entry : keys_of(unused)) names.push_back(entry.name);
  return names;
}

}  // namespace lockstep
