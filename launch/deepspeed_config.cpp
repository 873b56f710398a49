#include "launch/deepspeed_config.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "core/text_file.h"
#include "launch/config/user_settings.h"

namespace lockstep {
namespace {

// For a setting that no rule has taken: the first entry whose text is part of its name.
constexpr std::pair<std::string_view, std::string_view> kDeepSpeedReasons[] = {
    {"bucket_size", "each block is a bucket, and one is fetched ahead"},
    {"overlap_comm", "traffic always overlaps"},
    {"contiguous_gradients", "gradients are always contiguous"},
    {"pin_memory", "offloaded state is always pinned"},
    {"on_model_save", "checkpoints and exports need no gathering"},
    {"stage3_", "stage 3 needs no tuning"},
    {"zero_hpz", "the nearest is parallel.shard_group: node"},
    {"offload_",
     "only the optimizer, or all shards with it, can be offloaded, and only to the CPU"},
    {"cpu_checkpointing", "set train.recompute: full and train.recompute_offload: true"},
    {"activation_checkpointing", "if the script turned it on, set train.recompute: full"},
    {"sequence_parallel", "see parallel.context"},
    {"fp16.", "only fp16 has a loss scale, which is dynamic and without hysteresis"},
    {"scheduler.", "see optim.schedule; warm-up is linear and starts from 0"},
    {"optimizer.", "see optim.name; AdamW always corrects its bias and decouples weight decay"},
    {"", "it has no counterpart"}};

// Each rule takes the settings that it understands, and what remains is reported.
class DeepSpeedConverter {
 public:
  explicit DeepSpeedConverter(const std::filesystem::path& file) : file_(file.string()) {
    nlohmann::json root;
    try {
      root = nlohmann::json::parse(read_text_file(file, kMostConfigBytes), nullptr, true, true);
    } catch (const nlohmann::json::exception& error) {
      refuse("{} is not JSON: {}", file_, error.what());
    }
    if (!root.is_object()) refuse("{} is not a DeepSpeed config, which is a JSON object", file_);
    flatten(root, "", 0);
  }

  DeepSpeedConversion convert(std::optional<int64_t> ranks) {
    convert_batch(ranks);
    convert_precision();
    convert_zero();
    convert_optimizer();
    convert_scheduler();
    for (const auto& [name, value] : theirs_) {
      const auto* reason = std::ranges::find_if(kDeepSpeedReasons, [&text = name](const auto& one) {
        return text.find(one.first) != std::string::npos;
      });
      leave_out(name, reason->second);
    }
    std::ranges::sort(result_.left_out);
    return std::move(result_);
  }

 private:
  void flatten(const nlohmann::json& value, const std::string& name, int depth) {
    constexpr int kDeepest = 16;
    if (depth > kDeepest) refuse("{} is nested too deeply for a DeepSpeed config", file_);
    if (value.is_object()) {
      for (const auto& [key, item] : value.items()) {
        flatten(item, name.empty() ? key : fmt::format("{}.{}", name, key), depth + 1);
      }
    } else if (value.is_array() && std::ranges::any_of(value, &nlohmann::json::is_structured)) {
      theirs_[name] = "a list";
    } else if (!value.is_null()) {
      theirs_[name] = value;
    }
  }

  // The names go into comments, so they are kept to one line.
  void leave_out(const std::string& name, std::string_view why) {
    const std::string quoted = dump_json(nlohmann::json(name), -1, true);
    result_.left_out.push_back(fmt::format("{}: {}", quoted.substr(1, quoted.size() - 2), why));
  }

  void set(const std::string& key, const std::string& value, const std::string& source) {
    try {
      UserSettings(std::vector{key + '=' + value}).to_config();
    } catch (const InputError& error) {
      refuse("{}: {} cannot become {}: {}", file_, source, key, error.what());
    }
    result_.settings[key] = value;
  }

  bool holds(const std::string& name, const nlohmann::json& value) const {
    return theirs_.contains(name) && theirs_.at(name) == value;
  }
  bool take_if(const std::string& name, const nlohmann::json& value) {
    return holds(name, value) && theirs_.erase(name) > 0;
  }

  // Null for auto, which is reported. `usual` is DeepSpeed's default.
  nlohmann::json take(const std::string& name, const std::string& key,
                      const nlohmann::json& usual = {}) {
    const auto found = theirs_.extract(name);
    if (!found) return usual;
    if (found.mapped() != "auto") return found.mapped();
    leave_out(name, fmt::format("auto stands for the script's value; check {}", key));
    return {};
  }

  std::optional<double> take_number(const std::string& name, const std::string& key,
                                    const nlohmann::json& usual = {}) {
    const nlohmann::json value = take(name, key, usual);
    if (value.is_null()) return std::nullopt;
    if (!value.is_number()) refuse("{}: {} must be a number or \"auto\"", file_, name);
    return value.get<double>();
  }

  std::optional<double> carry(const std::string& name, const std::string& key,
                              const nlohmann::json& usual = {}) {
    const std::optional<double> value = take_number(name, key, usual);
    if (value) set(key, number(*value), name);
    return value;
  }

  static std::string number(double value) { return fmt::format("{:.15g}", value); }

  std::string lower_case(const std::string& name) const {
    if (!theirs_.contains(name) || !theirs_.at(name).is_string()) return "";
    auto text = theirs_.at(name).get<std::string>();
    for (char& letter : text) {
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return text;
  }

  void convert_batch(std::optional<int64_t> ranks) {
    take_if("tensor_parallel.autotp_size", 0);
    const double copy = carry("tensor_parallel.autotp_size", "parallel.tensor").value_or(1) *
                        carry("pipeline.stages", "parallel.pipeline").value_or(1);
    const auto rows = carry("train_micro_batch_size_per_gpu", "train.micro_batch");
    const auto steps = take_number("gradient_accumulation_steps", "train.global_batch", 1);
    if (carry("train_batch_size", "train.global_batch")) return;
    if (!rows || !steps) {
      if (steps > 1.0) leave_out("gradient_accumulation_steps", "set train.global_batch");
      return;
    }
    if (!ranks) {
      refuse("{} gives no train_batch_size, so its batch depends on the job's GPUs; add --ranks N",
             file_);
    }
    set("train.global_batch", number(*rows * *steps * static_cast<double>(*ranks) / copy),
        "the batch on these --ranks");
  }

  void convert_precision() {
    std::vector<std::string> enabled;
    bool is_open = holds("amp.enabled", true) || holds("torch_autocast.enabled", true);
    for (const std::string section : {"fp16", "bf16", "bfloat16"}) {
      const nlohmann::json value = take(section + ".enabled", "train.precision", false);
      if (value.is_null()) {
        is_open = true;
      } else if (!value.is_boolean()) {
        refuse("{}: {}.enabled must be true, false or \"auto\"", file_, section);
      } else if (value.get<bool>()) {
        enabled.emplace_back(section == "fp16" ? "fp16" : "bf16");
      }
    }
    if (enabled.size() > 1) refuse("{} enables more than one precision", file_);
    if (enabled.empty() && is_open) return;
    const std::string precision = enabled.empty() ? "fp32" : enabled[0];
    set("train.precision", precision, precision);
    if (precision != "fp16") return;
    take_if("fp16.loss_scale", 0);
    const std::string key = "optim.loss_scale";
    const double power = take_number("fp16.initial_scale_power", key).value_or(16);
    const double window = take_number("fp16.loss_scale_window", key).value_or(1000);
    const double least = take_number("fp16.min_loss_scale", key).value_or(1);
    set(key,
        fmt::format("{{initial: {}, growth_interval: {}, min: {}}}", number(std::exp2(power)),
                    number(window), number(least)),
        "fp16");
  }

  void convert_zero() {
    const std::string zero = "zero_optimization.";
    carry(zero + "stage", "parallel.zero_stage", 0);
    take_if(zero + "offload_optimizer.device", "none");
    take_if(zero + "offload_param.device", "none");
    if (take_if(zero + "offload_optimizer.device", "cpu") || take_if(zero + "cpu_offload", true)) {
      const bool all = take_if(zero + "offload_param.device", "cpu");
      set("parallel.offload", all ? "all" : "optimizer", "offload_optimizer");
    }
    for (const int off : {-1, 0}) take_if(zero + "mics_shard_size", off);
    carry(zero + "mics_shard_size", "parallel.shard_group");
    const std::string travel = "communication_data_type";
    take_if(travel, "fp32");
    if (take_if(zero + "zero_quantized_gradients", true)) {
      set("parallel.gradient_compression", "int8", "zero_quantized_gradients");
    } else if (take_if(travel, "bf16") || take_if(travel, "bfp16")) {
      set("parallel.gradient_compression", "bf16", travel);
    }
  }

  void convert_optimizer() {
    if (!theirs_.contains("gradient_clipping")) {
      leave_out("gradient_clipping", "it is absent, whereas optim.grad_clip is 1 by default");
    }
    carry("gradient_clipping", "optim.grad_clip");
    const std::string type = lower_case("optimizer.type");
    if (type != "adam" && type != "adamw") {
      if (type.empty()) leave_out("optimizer", "it is absent, so copy the script's into optim");
      return;
    }
    theirs_.erase("optimizer.type");
    const std::string params = "optimizer.params.";
    const bool is_torchs = take_if(params + "torch_adam", true);
    take_if(params + "adam_w_mode", true);
    take_if(params + "bias_correction", true);
    const bool is_coupled = type == "adam" && holds(params + "adam_w_mode", false);
    rate_ = carry(params + "lr", "optim.lr", 1e-3);
    carry(params + "eps", "optim.eps");
    carry(params + "weight_decay", "optim.weight_decay", is_torchs && !is_coupled ? 0.01 : 0);
    const nlohmann::json betas = take(params + "betas", "optim.betas", {0.9, 0.999});
    if (!betas.is_null()) set("optim.betas", dump_json(betas), params + "betas");
  }

  void convert_scheduler() {
    const std::map<std::string, std::string> schedules = {
        {"warmuplr", "constant"}, {"warmupdecaylr", "linear"}, {"warmupcosinelr", "cosine"}};
    const std::string type = lower_case("scheduler.type");
    // A starter's own floor could lie above this file's peak.
    set("optim.min_lr", "0", "scheduler");
    if (!schedules.contains(type)) {
      if (type.empty()) leave_out("scheduler", "it is absent, so check optim.schedule");
      return;
    }
    theirs_.erase("scheduler.type");
    const std::string& schedule = schedules.at(type);
    const std::string params = "scheduler.params.";
    set("optim.schedule", schedule, "scheduler.type");
    carry(params + "warmup_num_steps", "optim.warmup_steps", 1000);
    if (!take_if(params + "warmup_type", "linear")) {
      theirs_.erase(params + "warmup_type");
      leave_out(params + "warmup_type", "warm-up is linear here, and logarithmic by default there");
    }
    if (schedule != "constant") carry(params + "total_num_steps", "optim.total_steps");
    if (schedule == "cosine") {
      take_if(params + "warmup_min_ratio", 0);
      const auto ratio = take_number(params + "cos_min_ratio", "optim.min_lr", 1e-4);
      if (ratio && rate_) set("optim.min_lr", number(*ratio * *rate_), params + "cos_min_ratio");
      if (ratio && !rate_) leave_out(params + "cos_min_ratio", "set optim.min_lr, which is a rate");
      return;
    }
    // These two schedules replace the optimizer's rate.
    const auto peak = carry(params + "warmup_max_lr", "optim.lr",
                            schedule == "linear" ? nlohmann::json(1e-3) : nlohmann::json());
    if (peak && rate_ && *peak != *rate_) {
      leave_out("optimizer.params.lr", "warmup_max_lr replaces it, as in DeepSpeed");
    }
    const double floor = take_number(params + "warmup_min_lr", "optim.min_lr").value_or(0);
    if (floor == 0) return;
    leave_out(params + "warmup_min_lr", "warm-up starts from 0");
    if (schedule == "linear") set("optim.min_lr", number(floor), params + "warmup_min_lr");
  }

  std::string file_;
  std::map<std::string, nlohmann::json> theirs_;  // by dotted name
  std::optional<double> rate_;                    // the optimizer's
  DeepSpeedConversion result_;
};

}  // namespace

DeepSpeedConversion convert_deepspeed(const std::filesystem::path& file,
                                      std::optional<int64_t> ranks) {
  return DeepSpeedConverter(file).convert(ranks);
}

}  // namespace lockstep
