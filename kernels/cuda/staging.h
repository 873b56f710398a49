#pragma once

#include <cstdint>
#include <utility>

#include "core/integers.h"
#include "core/view.h"
#include "kernels/cuda/launchers.h"

// For operands that have to pass through scratch memory.
namespace lockstep::cuda {

// Whether every row starts at a multiple of 16 bytes, as cp.async and cuDNN need.
inline bool has_aligned_rows(const View& view) {
  constexpr int64_t kBytes = 16;
  return reinterpret_cast<uintptr_t>(view.data) % kBytes == 0 &&
         view.stride * size_of(view.dtype) % kBytes == 0;
}

// Between two views of one shape and 16-bit type, which may be strided.
void copy_rows(const LaunchContext& context, const View& from, const View& to);

// Divides one request for scratch memory into parts, each aligned like the whole.
class ScratchParts {
 public:
  // Returns the part's offset.
  int64_t add(int64_t bytes) { return std::exchange(bytes_, round_up(bytes_ + bytes, 256)); }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace lockstep::cuda
