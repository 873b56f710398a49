#include "launch/command.h"

#include <optional>

#include "core/error.h"
#include "core/file.h"
#include "core/output.h"
#include "parallel/comm/gpu_choice.h"
#include "selfcheck/selfcheck.h"

namespace lockstep {
namespace {

// No single check takes nearly this long.
constexpr double kTimeoutSeconds = 300;

// Unlike training, this always says why it does not use a GPU.
DeviceKind chosen_device(const Invocation& call, const Notify& notify) {
  const std::string wanted = call.has("--device") ? call.value("--device") : "auto";
  if (wanted == "cpu") return DeviceKind::cpu;
  if (wanted != "cuda" && wanted != "auto") {
    refuse("--device must be auto, cpu or cuda, not \"{}\"", wanted);
  }
  const std::string problem = choose_gpu(call.world).problem;
  if (problem.empty()) return DeviceKind::cuda;
  if (wanted == "cuda") refuse("--device is cuda, but {}", problem);
  notify(fmt::format("checking the CPU, because {}", problem));
  return DeviceKind::cpu;
}

ExitStatus run_selfcheck(const Invocation& call) {
  World& world = call.world;
  world.set_timeout(kTimeoutSeconds);
  const Notify from_root = [&](std::string_view line) {
    if (world.is_root()) call.notify(line);
  };
  std::optional<File> results;
  if (call.has("--progress") && world.is_root()) results = File::create(call.value("--progress"));
  const Notify progress = [&](std::string_view line) {
    if (results) results->write(line);
  };
  Config config;
  config.run.device = chosen_device(call, from_root);
  config.train.reproducible = true;
  const Placement placement = place(config, world, from_root);

  std::optional<LargeSizes> large;
  if (!call.has("--quick")) large = large_sizes_for(placement.backend->device());
  const Report report = selfcheck(placement, large, world, call.notify, progress);
  if (world.is_root()) {
    call.has("--json") ? print_json(report_as_json(report)) : print_text(report_as_text(report));
  }
  return passed(report) ? ExitStatus::done : ExitStatus::failed;
}

}  // namespace

Command selfcheck_command() {
  using enum Argument::Kind;
  return {
      .name = "selfcheck",
      .summary = "Check and time every kernel and collective on this machine's devices",
      .example = "lockstep selfcheck --ranks 8 --device cuda",
      .arguments = {{"--device", optional, "D",
                     "cpu, cuda, or by default auto: GPUs if every rank has one"},
                    {"--quick", flag, "", "Only the small cases: no large shapes and no timing"},
                    {"--progress", optional, "FILE",
                     "Write the first rank's results there as they come, a line of JSON each"},
                    {"--json", flag, "", "Print every rank's results as one line of JSON"}},
      .run = run_selfcheck,
      .on_every_rank = true};
}

}  // namespace lockstep
