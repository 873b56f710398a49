#pragma once

#include <cstdint>

#include "parallel/zero/sharded_state.h"

namespace lockstep {

// What one flat parameter's fp32 gradients travel as, and the device memory that they pass through.
class GradientFormat {
 public:
  GradientFormat(Backend& backend, const ShardedParameter& flat, Compression compression)
      : backend_(&backend), flat_(&flat), compression_(compression) {}

  Device& device() const { return backend_->device(); }
  bool packs() const { return compression_ != Compression::none; }

  // For `rows` x `cols` elements: in fp32, and as they travel.
  Tensor plain_room(int64_t rows, int64_t cols) const;
  Tensor room(int64_t rows, int64_t cols) const;

  void pack(const View& plain, const View& packed) const;
  // The rows as they travel, which without compression are the rows themselves.
  Tensor packed(const Tensor& plain) const;
  // Adds plain or packed rows, if there are any, in order. `write` then becomes accumulate.
  void add(const View& rows, const View& sum, Write& write) const;

 private:
  Tensor room_of(Compression compression, int64_t rows, int64_t cols) const;

  Backend* backend_;
  const ShardedParameter* flat_;
  Compression compression_;
};

}  // namespace lockstep
