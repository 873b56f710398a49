#pragma once

#include <cstdint>
#include <functional>

#include "autograd/tape.h"

namespace lockstep {

// How some rows for this rank's experts are arranged. They are sorted by expert.
struct ExpertRows {
  Tensor offsets;        // int32 [1, this rank's experts + 1], from 0: where each one's rows begin
  int64_t capacity = 0;  // the rows that each activation is to have room for
  int term = 0;          // for Weight::gradient
};

// One layer's routed experts.
struct RoutedExperts {
  int64_t count = 0;  // on all ranks
  int64_t top_k = 0;
  int64_t width = 0;  // of the rows that go in and come out
  DType dtype = DType::fp32;
  // Runs this rank's experts, and does not communicate. It may be called any number of times, also
  // during the backward pass, so it must own what it captures.
  std::function<Var(Tape&, const Var& rows, const ExpertRows&)> function;
};

// The ranks that divide each layer's experts among them (expert parallelism), perhaps only one.
class ExpertGroup {
 public:
  virtual ~ExpertGroup() = default;

  // Collective. Takes each row to its expert, and returns the outputs in the same order. `rows` is
  // sorted by expert, and `offsets`, int32 [1, count + 1], says where each expert's begin. Rows
  // past the last are padding, and their outputs and gradients are unspecified. A rank with no
  // micro-batch passes neither. The ops that `meanwhile` records, if it is given, run while the
  // rows travel, forward and backward.
  virtual Var run(Tape& tape, const RoutedExperts& experts, const Var& rows, const Tensor& offsets,
                  const std::function<void()>& meanwhile) = 0;
};

}  // namespace lockstep
