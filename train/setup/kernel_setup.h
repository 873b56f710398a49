#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/text.h"
#include "kernels/tunable_kernels.h"
#include "train/setup/placement.h"

namespace lockstep {

// By TunableKernels::identity().
using ChoicesByCard = std::map<std::string, KernelChoices>;

// Readies a GPU's kernels before a launch's first step. All ranks take the first rank's choices,
// and a run never changes one that it has made, so its record holds for every step.
class KernelSetup {
 public:
  // Collective. Takes the choices of the run, then those of the cache, and measures the rest.
  KernelSetup(const Config& config, const Placement& placement, World& world, const Notify& notify);

  // As the launch begins to train: adds its new choices to the run's record, and says what is used.
  void announce(const std::filesystem::path& held_folder, const Notify& notify) const;

  const std::string& attention() const { return attention_; }

 private:
  KernelChoices choose(TunableKernels& kernels, const StepShapes& shapes, const Config& config,
                       World& world, const Notify& notify);

  ChoicesByCard new_record_;  // on the first rank, if it has grown
  std::string attention_ = "Lockstep's CPU kernels";
  std::string summary_;
};

// Collective. Gives the kernels the choices that the run in `folder` made, and measures nothing.
void repeat_kernel_setup(const std::filesystem::path& folder, const Config& config,
                         const Placement& placement, World& world, const Notify& notify);

}  // namespace lockstep
