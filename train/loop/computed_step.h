#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

#include "data/loader.h"
#include "train/step/trainer.h"

namespace lockstep {

// A step between its backward pass and its update.
struct ComputedStep {
  int64_t number = 0;
  double lr = 0;
  std::string position_before;  // of the data
  LoadedStep loaded;
  StepResult result;

  // Empty unless the run is reproducible.
  std::string gradient_hash() const {
    return result.gradient_hash ? fmt::format("{:016x}", *result.gradient_hash) : "";
  }
};

}  // namespace lockstep
