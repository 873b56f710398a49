#include "launch/command.h"

#include "job/agreement.h"
#include "job/slurm.h"
#include "launch/config/load_config.h"
#include "plan/launch_planner.h"
#include "train/loop/train.h"

namespace lockstep {
namespace {

ExitStatus run_train(const Invocation& call) {
  check_slurm_tasks(call.world);
  Config config;
  run_collectively(call.world,
                   [&] { config = load_config(call.value("CONFIG"), call.values.at("--set")); });
  const Outcome outcome = train(config, launch_planner(), call.world, call.launched);
  return outcome == Outcome::stopped ? ExitStatus::stopped : ExitStatus::done;
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Train a model, or go on from the run's newest good checkpoint",
          .example = "lockstep train configs/demo.yaml --ranks 2 --set optim.lr=1e-3",
          .arguments = {{"CONFIG", Argument::Kind::required, "", "A YAML config, or a run folder"},
                        set_argument()},
          .run = run_train,
          .on_every_rank = true};
}

}  // namespace lockstep
