#pragma once

#include "config/config.h"
#include "core/dtype.h"

namespace lockstep {

// train.precision, with auto settled for a device whose fastest type is `fastest`.
//
// A short fine-tune moves weights by less than bf16 resolves, so in bf16 the model that is
// validated is not the one that is learnt. A CPU gains too little from bf16 to pay that price.
inline DType precision_of(const Config& config, DType fastest, bool is_gpu) {
  const bool fine_tunes_on_cpu =
      !is_gpu && config.model.init_from && config.run.defaults_version > 1;
  return config.train.precision.value_or(fine_tunes_on_cpu ? DType::fp32 : fastest);
}

}  // namespace lockstep
