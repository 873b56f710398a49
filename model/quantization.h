#pragma once

#include "model/options.h"

namespace lockstep {

// model.quantize is also set where only a teacher or a reference is frozen.
inline bool holds_nf4(const ModelOptions& model) {
  return model.quantize && (model.lora || model.frozen);
}

}  // namespace lockstep
