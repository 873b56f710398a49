#pragma once

#include <cstdint>
#include <functional>

#include "autograd/tape.h"

namespace lockstep {

// One rank's tokens among those of all ranks.
struct TokenSlice {
  int64_t first = 0;
  int64_t count = 0;
  bool is_own = false;

  View of(const View& all) const { return all ? all.row_range(first, count) : View(); }
};

// The collectives of sequence parallelism, a rank's slice at a time, so that an op can work on one
// slice while the others travel. The callbacks must not communicate.
class SequenceGroup {
 public:
  virtual ~SequenceGroup() = default;

  virtual int size() const = 0;

  // Returns all ranks' tokens. Calls `use` with each slice of them as it arrives, its own first.
  virtual Tensor gather_slices(
      Tape& tape, const View& own,
      const std::function<void(const View& all, const TokenSlice&)>& use) const = 0;
  // Returns the sum of all ranks' terms for this rank's tokens. Calls `make` to fill each slice of
  // `term`, its own last, and sends each as soon as it is made.
  virtual Tensor reduce_slices(Tape& tape, const Tensor& term,
                               const std::function<void(const TokenSlice&)>& make) const = 0;
};

}  // namespace lockstep
