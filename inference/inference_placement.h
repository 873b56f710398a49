#pragma once

#include "train/setup/placement.h"

namespace lockstep {

// As for training, but that an automatic precision is fp32 on a CPU: a model's loss and text should
// not depend on which processor happens to run it.
inline Placement place_for_inference(const Config& config, World& world, const Notify& notify) {
  Placement placement = place(config, world, notify);
  if (!config.train.precision && placement.backend->device().is_host()) {
    placement.precision = DType::fp32;
  }
  return placement;
}

}  // namespace lockstep
