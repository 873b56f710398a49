#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "selfcheck/reference.h"

namespace lockstep {

struct TrialOptions {
  DType dtype = DType::fp32;
  // Every array starts this many elements past an aligned address.
  int64_t misalignment = 0;
  // The input, counted from 0 in the order of making, that gets `poison` in its middle; -1 for
  // none.
  int poisoned_input = -1;
  float poison = 0;
};

struct TrialOutcome {
  // The largest error as a share of the error allowed: above 1 fails.
  double error = 0;
  std::string worst;    // where that error is
  uint64_t digest = 0;  // of the bits of every output
  int inputs = 0;       // how many could be poisoned
};

// An array on the device, and the values that it was given.
struct Operand {
  View view;
  reference::Matrix values;

  operator const View&() const { return view; }
};

// How far an output may stray, beyond its rounding to the stored type.
struct Tolerance {
  double of_largest = 4e-6;  // as a share of the largest expected magnitude
  // With a poisoned input, more elements than the reference's may be non-finite.
  bool poison_spreads = false;
  double least_scale = 0;  // stands in for that magnitude where it is larger
};

// Nothing but the one rounding.
constexpr Tolerance kExact{0};

// One run of one case: it makes the arrays, and compares the results with what was expected. Every
// array lies between guard values, and `gap` more of them follow each of its rows.
class Trial {
 public:
  Trial(Backend& backend, const TrialOptions& options) : backend_(backend), options_(options) {}

  Backend& backend() { return backend_; }
  Kernels& kernels() { return backend_.kernels(); }
  DType dtype() const { return options_.dtype; }
  bool poisoned() const { return options_.poisoned_input >= 0; }

  // Seeded normal values, in the trial's type or the one named.
  Operand input(int64_t rows, int64_t cols, float deviation = 1, int64_t gap = 0);
  Operand input(DType dtype, int64_t rows, int64_t cols, float deviation = 1, int64_t gap = 0);
  // The given values, rounded.
  Operand place(DType dtype, reference::Matrix values, int64_t gap = 0);
  // Full of NaN, which a kernel that reads its output passes on.
  View output(DType dtype, int64_t rows, int64_t cols, int64_t gap = 0);
  // A row of fp32 that a kernel adds to, or else overwrites: then its `values` are zeros.
  Operand total(Write write, int64_t cols, float deviation = 1);
  View ints(const reference::Ints& values);
  Documents documents(const reference::Ints& lengths);
  // Seeded, from 0 to limit - 1.
  reference::Ints random_ints(int64_t count, int64_t limit);

  reference::Matrix read(const View& view);
  void expect(const std::string& name, const View& view, const reference::Matrix& expected,
              Tolerance tolerance = {});
  void expect(const std::string& name, const reference::Matrix& found, DType stored,
              const reference::Matrix& expected, Tolerance tolerance = {});

  // Checks the guards too.
  TrialOutcome finish();

 private:
  struct Guarded {
    Tensor memory;
    int64_t start;
    View view;
  };

  Backend& backend_;
  TrialOptions options_;
  uint64_t draws_ = 0;
  std::vector<Guarded> arrays_;
  std::vector<Tensor> integers_;
  TrialOutcome outcome_;
};

// The most that rounding to `dtype` changes a value of magnitude 1 to 2.
double unit_roundoff(DType dtype);

}  // namespace lockstep
