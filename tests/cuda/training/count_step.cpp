// count_step CONFIG [KEY=VALUE]...
// Runs the trainer on an emulated GPU that only counts, so a model of any size takes no time and no
// memory. Prints, as JSON, what rank 0 gives its GPU in the second of two steps of full rows.
#include <cmath>
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/error.h"
#include "kernels/forwarding_kernels.h"
#include "launch/config/load_config.h"
#include "plan/dry_run.h"
#include "tests/emulator/control.h"
#include "tests/emulator/tally.h"
#include "train/setup/step_shapes.h"

namespace lockstep {
namespace {

// Tallies what the table of kernels says that each call costs, as jobs of the kind "call".
class TalliedKernels final : public ForwardingKernels {
 public:
  using ForwardingKernels::ForwardingKernels;

 private:
  void forward(const char* name, std::initializer_list<KernelCost> passes,
               const std::function<void()>& call) override {
    emulator::Cost cost;
    for (const KernelCost& pass : passes) {
      cost.read += pass.read;
      cost.written += pass.written;
      cost.flops += std::llround(pass.flops);
    }
    ++emulator::tally()[{"call", name, cost}];
    call();
  }
};

nlohmann::json count_step(const Config& config, World& world) {
  require(config.parallel.offload == Offload::none,
          "an offloaded optimizer would really run, on the host; set parallel.offload=none");
  Placement placement = place(config, world, [](std::string_view /*note*/) {});
  const std::shared_ptr<Backend> gpu = placement.backend;
  auto& kernels = dynamic_cast<TunableKernels&>(gpu->kernels());
  placement.backend = std::make_shared<Backend>(std::shared_ptr<Device>(gpu, &gpu->device()),
                                                std::make_unique<TalliedKernels>(kernels));
  const auto& group = placement.mesh->tensor();
  for (const Attention& largest :
       step_shapes(config, {group.rank(), group.size()}, placement.precision).attention) {
    kernels.prepare_attention(largest);
  }
  Trainer trainer(config, placement);
  trainer.start();
  const StepBatch batch = shortened_step(config, *placement.mesh, 0);
  trainer.step(batch, 0);

  emulator::tally().clear();
  const int64_t earlier_waits = emulator::counters().host_waits;
  trainer.step(batch, 0);
  nlohmann::json counts = {{"host_waits", emulator::counters().host_waits - earlier_waits},
                           {"micro_batches", batch.micro_batches.size()},
                           {"warning", *placement.warning}};
  for (const auto& [job, calls] : emulator::tally()) {
    counts["jobs"].push_back({{"kind", job.kind},
                              {"name", job.name},
                              {"calls", calls},
                              {"read", job.cost.read},
                              {"written", job.cost.written},
                              {"flops", job.cost.flops}});
  }
  trainer.synchronize();
  world.barrier();
  return counts;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  emulator::settings().count_only = true;
  const auto world = join_world();
  try {
    require(argc > 1, "usage: count_step CONFIG [KEY=VALUE]...");
    std::vector<std::string> overrides(argv + 2, argv + argc);
    overrides.emplace_back("run.device=cuda");
    const auto counts = count_step(load_config(argv[1], overrides, ConfigUse::planning), *world);
    if (world->is_root()) std::cout << counts << '\n';
    world->finish();
  } catch (const std::exception& error) {
    world->abort(1, error.what());
  }
}
