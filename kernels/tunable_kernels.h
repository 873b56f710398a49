#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace lockstep {

// A weight [outputs, inputs], as one rank multiplies by it.
struct ProjectionShape {
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool backward = true;  // whether its input gets a gradient
  bool trained = true;
  bool biased = false;       // in the product itself
  bool gelu_after = false;   // Kernels::matmul_gelu makes its output
  bool gelu_before = false;  // Kernels::matmul_gelu_backward makes its input's gradient
  bool fp8 = false;          // its products are in FP8, and then have no epilogue but the bias
};

// What a rank's kernels get in a full micro-batch.
struct StepShapes {
  DType dtype = DType::fp32;
  int64_t tokens = 0;
  std::vector<Attention> attention;  // with views that have no memory
  std::vector<ProjectionShape> projections;
  ProjectionShape head;
};

// By the name of a piece of work, the way to do it. Only the back end reads either.
using KernelChoices = std::map<std::string, std::string>;
// The choice that needs no measurement.
constexpr const char* kPlainChoice = "plain";

struct Tuning {
  KernelChoices in_use;    // for every piece of work
  KernelChoices measured;  // those of them that were timed just now
};

// Kernels that can prepare for a run: a GPU's.
class TunableKernels : public Kernels {
 public:
  // Makes whatever attention would otherwise compile during a step. Returns which attention that
  // is, in words.
  virtual std::string prepare_attention(const Attention& largest) = 0;

  // The card and the libraries' versions. Choices hold only where this is the same.
  virtual std::string identity() const = 0;

  // Takes up the known choices. For the other work, the largest first and for about `seconds`, it
  // times the ways to do it, and takes the fastest that agrees with the plain one. Meanwhile it
  // calls `at_work` often.
  virtual Tuning tune(const StepShapes& shapes, const KernelChoices& known, double seconds,
                      const std::function<void()>& at_work) = 0;
};

}  // namespace lockstep
