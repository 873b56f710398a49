#pragma once

#include <memory>
#include <vector>

#include "core/device.h"
#include "core/tensor.h"

namespace lockstep {

// A collective or a copy under way beside the compute stream. It holds its tensors, which nothing
// else may write until finish().
class Transfer {
 public:
  virtual ~Transfer() = default;
  // Orders the compute stream behind it. Call this once, before dropping the transfer.
  virtual void finish() = 0;
};
using TransferPtr = std::unique_ptr<Transfer>;

// Finishes and drops the transfer, if there is one.
void wait_for(TransferPtr& transfer);

// Work that is done when the device reaches `event`.
TransferPtr transfer_until(Device& device, EventPtr event, std::vector<Tensor> held);

// Copies on `stream` once the compute stream's work so far is done, and returns the copy's end.
EventPtr copy_beside_compute(Device& device, const View& from, const View& to, Stream stream);

}  // namespace lockstep
