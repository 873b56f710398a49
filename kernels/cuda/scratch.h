#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "core/device.h"
#include "core/integers.h"

namespace lockstep::cuda {

// Device memory for the compute stream, as large as the largest request so far.
class Scratch {
 public:
  explicit Scratch(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  ~Scratch() { clear(); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Growing waits for the device, so it leaves room for a somewhat larger batch.
  void* get(int64_t bytes) {
    if (memory_ == nullptr || bytes > bytes_) {
      clear();
      bytes_ = round_up(bytes + bytes / 4 + 1, int64_t{1} << 20);
      memory_ = device_->allocate(bytes_, Place::device);
    }
    return memory_;
  }

 private:
  void clear() {
    if (memory_ != nullptr)
      device_->release(std::exchange(memory_, nullptr), bytes_, Place::device);
  }

  std::shared_ptr<Device> device_;
  void* memory_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace lockstep::cuda
