#pragma once

#include <optional>

#include "checkpoint/stored_model.h"
#include "core/dtype.h"

// The types in which a stored model keeps what it has learnt. A short fine-tune moves its weights
// by less than 16 bits can tell.
namespace lockstep {

// The training precision, if the run's update is seen to outlast rounding to it, or else fp32.
DType export_type(const StoredModel& model);

// To evaluate or generate in. None where the device's usual type will do.
std::optional<DType> inference_type(const StoredModel& model);

}  // namespace lockstep
