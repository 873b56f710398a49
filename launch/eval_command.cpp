#include "launch/command.h"

#include "checkpoint/same_input.h"
#include "checkpoint/unmerged_model.h"
#include "config/keys.h"
#include "core/error.h"
#include "core/output.h"
#include "inference/evaluate.h"
#include "launch/config/inference_config.h"

namespace lockstep {
namespace {

ExitStatus run_eval(const Invocation& call) {
  const std::string line = evaluation_line(call);
  if (call.world.is_root()) print_json(line);
  return ExitStatus::done;
}

}  // namespace

std::string evaluation_line(const Invocation& call) {
  if (!call.has("--data")) refuse("--data is required (see `lockstep eval --help`)");
  const Notify notify = [&](std::string_view line) {
    if (call.world.is_root()) call.notify(line);
  };
  StoredModel model;
  Config config;
  run_collectively(call.world, [&] {
    model = open_model(call.value("MODEL"), notify);
    config = evaluation_config(model, call.values.at("--data"), call.values.at("--set"), notify);
    if (config.model.quantize) config.model.lora = unmerge_adapters(model);
  });
  // Each rank looks for a run's newest checkpoint by itself, while the run may be saving another.
  require_same_model("MODEL", model.folder, call.world);
  for (const Key& key : keys_of(config)) config.values[key.name] = key.json();
  require_same_config(config, call.world);
  return losses_as_json(evaluate_sources(config, *model.weights, call.world, notify));
}

Command eval_command() {
  return {.name = "eval",
          .summary = "Print a model's loss and perplexity on some data, as a line of JSON",
          .example = "lockstep eval runs/demo --data valid.jsonl",
          .arguments = {{"MODEL", Argument::Kind::required, "",
                         "A Hugging Face folder or name, an adapter, a run folder or a checkpoint"},
                        {"--data", Argument::Kind::repeated, "FILE",
                         "A file or glob of any kind that data.valid takes; may be repeated"},
                        set_argument()},
          .run = run_eval,
          .on_every_rank = true};
}

}  // namespace lockstep
