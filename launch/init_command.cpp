#include "launch/command.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "checkpoint/stored_model.h"
#include "config/setting.h"
#include "core/error.h"
#include "core/file.h"
#include "core/output.h"
#include "data/formats/data_file.h"
#include "data/tokenizer/read_tokenizer.h"
#include "hub/datasets.h"
#include "hub/models.h"
#include "launch/flag_values.h"
#include "launch/starter_config.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLongestStarterRow = 1024;

// Absolute, and read as a config's paths are.
fs::path typed_path(const std::string& argument, const std::string& typed) {
  const Locate locate = [](int64_t) { return "the command line"; };
  const YamlValue value{.kind = YamlValue::Kind::scalar, .text = typed};
  return Setting{argument, value, locate, fs::current_path()}.path();
}

// How the config `file` names what the user typed. A relative path stays so, which lets the two be
// moved together.
std::string as_named_in(const fs::path& file, const std::string& flag, const std::string& typed) {
  const fs::path target = typed_path(flag, typed);
  if (typed.starts_with('/') || typed.starts_with("~/")) return typed;
  const std::string relative = target.lexically_relative(fs::weakly_canonical(file.parent_path()));
  const bool means_more = relative.starts_with('~') || relative == "auto" || relative == "bytes";
  return means_more ? "./" + relative : relative;
}

struct NamedFolder {
  fs::path folder;
  std::string name;  // for the config
};

NamedFolder model_or_tokenizer(const fs::path& file, const std::string& flag,
                               const std::string& typed) {
  const fs::path path = typed_path(flag, typed);
  if (!entry_exists(path) && parse_hub_name(typed)) return {locate_model(typed), typed};
  return {path, as_named_in(file, flag, typed)};
}

bool asks_to_fine_tune(const Invocation& call) {
  if (!call.has("--kind")) return call.has("--model");
  const std::string& kind = call.value("--kind");
  if (kind != "pretrain" && kind != "finetune") {
    refuse("--kind must be pretrain or finetune, not \"{:.100}\"", kind);
  }
  if (kind == "finetune" && !call.has("--model")) {
    refuse("--kind finetune needs --model: org/name on the hub, a folder or a checkpoint");
  }
  if (kind == "pretrain" && call.has("--model")) {
    refuse("--kind pretrain makes a new model, so it takes no --model");
  }
  return kind == "finetune";
}

fs::path file_to_write(const std::string& typed, bool force) {
  fs::path file = typed_path("FILE", typed);
  // The second file of a glob that the shell has expanded arrives here, and must not be replaced.
  if (file.extension() != ".yaml" && file.extension() != ".yml") {
    refuse(
        "FILE is the config to write, and must end in .yaml; got {}. If --data is a glob, quote it",
        typed);
  }
  std::error_code absent;
  if (fs::is_directory(file, absent)) refuse("{} is a folder; name the config to write", typed);
  if (entry_exists(file) && !force) {
    refuse("{} exists; name another FILE, or replace it with --force", typed);
  }
  return file;
}

std::vector<std::string> checked_sources(const Invocation& call, const std::string& flag,
                                         const fs::path& file) {
  std::vector<std::string> sources;
  for (const std::string& typed : call.values.at(flag)) {
    if (parse_hub_source(typed)) {
      sources.push_back(typed);
      continue;
    }
    list_source(typed_path(flag, typed));
    sources.push_back(as_named_in(file, flag, typed));
  }
  return sources;
}

Starter checked_starter(const Invocation& call, const fs::path& file) {
  Starter starter{.train = checked_sources(call, "--data", file),
                  .valid = checked_sources(call, "--valid", file)};
  if (call.has("--model")) {
    const NamedFolder model = model_or_tokenizer(file, "--model", call.value("--model"));
    const ModelShape shape = stored_model_shape(model.folder);
    starter.model = model.name;
    starter.seq_len = std::min(shape.max_position_embeddings, kLongestStarterRow);
  }
  if (call.has("--tokenizer")) {
    const std::string& typed = call.value("--tokenizer");
    const NamedFolder tokenizer = typed == "bytes" ? NamedFolder{typed, typed}
                                                   : model_or_tokenizer(file, "--tokenizer", typed);
    read_tokenizer_files(tokenizer.folder);
    starter.tokenizer = tokenizer.name;
  }
  std::optional<int64_t> ranks;
  if (call.has("--ranks")) ranks = whole_flag(call, "--ranks", 1, INT32_MAX, 1);
  if (call.has("--deepspeed")) {
    starter.converted =
        convert_deepspeed(typed_path("--deepspeed", call.value("--deepspeed")), ranks);
  } else if (ranks) {
    refuse("--ranks is the size of the job that --deepspeed describes; give that too");
  }
  return starter;
}

// Beside the config. Records that are there already may be the user's by now, so they stay.
void add_sample_records(Starter& starter, const fs::path& file, const Notify& notify) {
  const fs::path sample = file.parent_path() / (file.stem().string() + "-sample.jsonl");
  const bool is_new = !entry_exists(sample);
  if (is_new) replace_file(sample, starter_records(starter));
  starter.train = {sample.filename()};
  notify(fmt::format("with no --data it trains on {}, {}; name your own files in data.train",
                     sample.string(), is_new ? "a few sample records" : "which was there already"));
}

ExitStatus run_init(const Invocation& call) {
  const std::string usual_name = asks_to_fine_tune(call) ? "finetune.yaml" : "pretrain.yaml";
  const std::string name = call.has("FILE") ? call.value("FILE") : usual_name;
  const fs::path file = file_to_write(name, call.has("--force"));
  Starter starter = checked_starter(call, file);

  make_folders(file.parent_path());
  if (starter.train.empty()) add_sample_records(starter, file, call.notify);
  replace_file(file, starter_config(starter));
  for (const std::string& line : starter.converted.left_out)
    call.notify("not carried over: " + line);
  call.notify(fmt::format("wrote {}; next: lockstep train {}", name, shell_word(name)));
  return ExitStatus::done;
}

}  // namespace

Command init_command() {
  using enum Argument::Kind;
  return {
      .name = "init",
      .summary = "Write a commented config to start from, for pretraining or fine-tuning",
      .example = "lockstep init my.yaml --data 'corpus/*.jsonl' --valid held-out.jsonl",
      .arguments = {{"FILE", optional, "", "The config to write; pretrain.yaml or finetune.yaml"},
                    {"--kind", optional, "KIND",
                     "pretrain or finetune; by default finetune if there is a --model"},
                    {"--model", optional, "MODEL",
                     "The model to fine-tune: org/name on the hub, a folder or a checkpoint"},
                    {"--data", repeated, "FILE",
                     "A file or quoted glob to train on; may be repeated. By default a few "
                     "sample records, written beside the config"},
                    {"--valid", repeated, "FILE", "The same, to validate on"},
                    {"--tokenizer", optional, "FILE",
                     "A tokenizer.json, its folder or org/name; by default the model's, or bytes"},
                    {"--deepspeed", optional, "FILE",
                     "A DeepSpeed JSON config whose settings to carry over"},
                    {"--ranks", optional, "N",
                     "That job's GPUs, if the file has no train_batch_size"},
                    {"--force", flag, "", "Replace FILE if it exists"}},
      .run = run_init};
}

}  // namespace lockstep
