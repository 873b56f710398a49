#pragma once

#include <cstdint>
#include <memory>

#include "core/device.h"
#include "core/tensor.h"

namespace lockstep {

// Hands out tensors, and keeps freed blocks for the next request of the same size. Every step asks
// for the same sizes, so only the first takes memory from the device.
//
// A freed block is reused at once, which is safe for work on the compute stream. So whoever uses a
// tensor on another stream first orders that stream behind compute, and holds the tensor until
// compute is ordered behind the use. Host code waits for an event before it touches a block that a
// stream has used. Tensors may outlive the allocator; all are dropped on the device's thread.
class Allocator {
 public:
  explicit Allocator(std::shared_ptr<Device> device);

  // The contents are unspecified.
  Tensor empty(DType dtype, int64_t rows, int64_t cols, Place place = Place::device);
  // Cleared on the compute stream.
  Tensor zeros(DType dtype, int64_t rows, int64_t cols, Place place = Place::device);

  // Gives unused blocks back to the device: for sizes that will not be asked for again.
  void trim();

  // The most that was ever taken from the device, in use or not.
  int64_t peak_bytes(Place place) const;
  int64_t live_bytes(Place place) const;

 private:
  class Pool;
  std::shared_ptr<Pool> pools_[2];
  std::shared_ptr<Device> device_;
};

}  // namespace lockstep
