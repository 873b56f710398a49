#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "autograd/tape.h"
#include "autograd/weight.h"

namespace lockstep {

struct Fp8Context;

// A matrix in FP8. cuBLASLt multiplies only by a transpose, so the backward pass needs
// `transposed`.
struct Fp8Matrix {
  Tensor values;
  Tensor transposed;
  Tensor scale;
};

// The three products of y = x weight^T + bias in FP8, and the casts that feed them.
class Fp8Projection {
 public:
  // The tensor ranks may divide the weight's inputs or its outputs among them.
  Fp8Projection(const Fp8Context& context, Weight weight, bool splits_inputs, bool splits_outputs);

  const Weight& weight() const { return weight_; }

  struct Layouts {
    bool values = false;
    bool transposed = false;
  };
  // `source` has only its source, x and dy set.
  Fp8Matrix cast_input(Tape& tape, const Fp8Cast& source, Layouts layouts);
  Fp8Matrix cast_output_gradient(Tape& tape, const Fp8Cast& source);

  Tensor forward(Tape& tape, const Fp8Matrix& x, const View& bias = {});
  Tensor input_gradient(Tape& tape, const Fp8Matrix& dy);
  void add_weight_gradient(Tape& tape, const Fp8Matrix& dy, const Fp8Matrix& x) const;

 private:
  enum class Operand : uint8_t { input, weight, output_gradient };

  Fp8Matrix cast_activation(Tape& tape, Operand operand, Fp8Cast args, Layouts layouts);
  Fp8Matrix cast_weight(Tape& tape, bool transposed);
  void cast(Tape& tape, Operand operand, Fp8Cast args, const Fp8Matrix& to, bool split);

  const Fp8Context* context_;
  Weight weight_;
  bool splits_inputs_;
  bool splits_outputs_;
  Tensor guesses_;  // each operand's last scale
  // Of one version of the weight: its scale, and the copies that are kept.
  Fp8Matrix cast_;
  int64_t cast_version_ = -1;
};

// The FP8 projections of one rank's model, and what they share. It must not move.
struct Fp8Context {
  // The tensor ranks. `all_gather` gives row r of rank r to every one of them.
  int rank = 0;
  int ranks = 1;
  std::function<void(const Tensor& by_rank)> all_gather;
  // Whether a weight's FP8 copies are kept for the step's other micro-batches.
  bool keeps_weights = false;
  // The owner raises it whenever the weights may have changed.
  int64_t weights_version = 0;
  std::map<const Weight*, Fp8Projection> projections;
};

}  // namespace lockstep
