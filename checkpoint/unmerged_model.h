#pragma once

#include "checkpoint/stored_model.h"

namespace lockstep {

// For a model that is to be quantized, which would round merged adapters away. Its weights become
// those of a model with the returned adapters: its projections are the base's, and only tables,
// norms and biases keep their changes merged in. A model without adapters stays as it is.
LoraOptions unmerge_adapters(StoredModel& model);

}  // namespace lockstep
