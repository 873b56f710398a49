#include "checkpoint/encoding.h"
#include "checkpoint/manifest.h"
#include "checkpoint/same_input.h"
#include "core/error.h"
#include "core/output.h"
#include "launch/command.h"
#include "launch/config/load_config.h"
#include "launch/flag_values.h"
#include "monitor/logs/recorded_steps.h"
#include "plan/launch_planner.h"
#include "train/replay/replay.h"

namespace lockstep {
namespace {

// The steps after the one asked for are left out, since the run may be going on.
void require_same_record(const ReplayRequest& request, World& world) {
  std::string record;
  run_collectively(world, [&] {
    if (!has_identity(request.run)) {
      refuse("{} is not a run folder: it has no run.json", request.run.string());
    }
    if (world.size() == 1) return;
    record = read_identity(request.run).start_fingerprint;
    for (const auto& [step, done] : read_recorded_steps(request.run, 1, request.step)) {
      record = checksum(fmt::format("{} {} {} {} {} {} {}", record, step, done.loss, done.lr,
                                    done.skipped, done.spike, done.gradient_hash));
    }
  });
  require_same_on_all_ranks((request.run / "metrics.jsonl").string(), record, world);
}

ExitStatus run_replay(const Invocation& call) {
  ReplayRequest request{
      .run = call.value("RUN"), .step = ordinal_flag(call, "--step"), .planner = launch_planner()};
  require_same_record(request, call.world);
  if (call.has("--before-rollback")) {
    request.before_rollback = ordinal_flag(call, "--before-rollback");
  }
  request.config_with = [&](std::vector<std::string> overrides) {
    const std::vector<std::string>& given = call.values.at("--set");
    overrides.insert(overrides.end(), given.begin(), given.end());
    Config config;
    run_collectively(call.world, [&] { config = load_config(request.run, overrides); });
    require_same_config(config, call.world);
    return config;
  };
  const Replayed replayed = replay(request, call.world);
  if (call.world.is_root()) {
    call.has("--json") ? print_json(replay_json(replayed)) : print_text(replay_text(replayed));
  }
  return ExitStatus::done;
}

}  // namespace

Command replay_command() {
  return {.name = "replay",
          .summary = "Redo one step of a run and explain it, leaving the run as it is",
          .example = "lockstep replay runs/demo --step 151",
          .arguments = {{"RUN", Argument::Kind::required, "", "A run folder"},
                        {"--step", Argument::Kind::required, "N", "The step, from 1"},
                        {"--before-rollback", Argument::Kind::optional, "K",
                         "The step as it was until the run's K-th rollback undid it"},
                        {"--json", Argument::Kind::flag, "", "Print one line of JSON"},
                        set_argument()},
          .run = run_replay,
          .on_every_rank = true};
}

}  // namespace lockstep
