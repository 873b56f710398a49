#pragma once

#include <cstdint>

#include "data/rows.h"
#include "kernels/backend.h"
#include "model/decoder_inputs.h"

namespace lockstep {

// A micro-batch on its way to the device, in one copy.
struct StagedBatch {
  Tensor pinned;  // must be held until the host has waited for the compute stream
  Tensor indices;
  View targets;          // of the indices, as are the inputs
  DecoderInputs inputs;  // with no dropout and no head
};

// Filled up to `tokens`, in memory that has room for `capacity`. A context rank's part may be
// empty.
StagedBatch stage_batch(const MicroBatch& batch, int64_t tokens, int64_t capacity,
                        Backend& backend);

}  // namespace lockstep
