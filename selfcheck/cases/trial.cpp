#include "selfcheck/cases/trial.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "core/error.h"
#include "core/half.h"
#include "core/random.h"
#include "selfcheck/tensors.h"

namespace lockstep {
namespace {

using reference::Matrix;

// Enough to keep an array aligned to 256 bytes.
constexpr int64_t kGuards = 128;
// Exact in every wide type, and large enough to spoil a result that it leaks into.
constexpr float kGuard = -24576;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double largest_finite(const Matrix& matrix) {
  double largest = 0;
  for (const double value : matrix.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
  }
  return largest;
}

// Half the distance between neighbouring values of `dtype` around `value`.
double rounding_error(DType dtype, double value) {
  const int least_exponent = dtype == DType::fp16 ? -14 : -126;
  return std::ldexp(unit_roundoff(dtype), std::max(std::ilogb(value), least_exponent));
}

}  // namespace

double unit_roundoff(DType dtype) {
  if (dtype == DType::fp32) return 0x1p-24;
  return dtype == DType::bf16 ? 0x1p-8 : 0x1p-11;
}

Operand Trial::input(int64_t rows, int64_t cols, float deviation, int64_t gap) {
  return input(dtype(), rows, cols, deviation, gap);
}

Operand Trial::input(DType dtype, int64_t rows, int64_t cols, float deviation, int64_t gap) {
  std::vector<float> values = random_floats(++draws_, rows * cols, deviation);
  if (outcome_.inputs++ == options_.poisoned_input && !values.empty()) {
    values[rows / 2 * cols + cols / 3] = options_.poison;
  }
  return place(dtype, {rows, cols, {values.begin(), values.end()}}, gap);
}

Operand Trial::place(DType dtype, Matrix values, int64_t gap) {
  // FP8 arrays are always aligned.
  const int64_t start = kGuards + (is_fp8(dtype) ? 0 : options_.misalignment);
  const int64_t stride = values.cols + gap;
  std::vector<float> stored(start + values.rows * stride + kGuards, kGuard);
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t col = 0; col < values.cols; ++col) {
      const float value = rounded_to(dtype, static_cast<float>(values(row, col)));
      values(row, col) = stored[start + row * stride + col] = value;
    }
  }
  const Tensor memory = make_tensor(backend_, dtype, 1, std::ssize(stored), stored);
  const View view = memory.flat_range(start, values.rows * stride)
                        .reshaped(values.rows, stride)
                        .col_range(0, values.cols);
  arrays_.push_back({memory, start, view});
  return {view, std::move(values)};
}

View Trial::output(DType dtype, int64_t rows, int64_t cols, int64_t gap) {
  return place(dtype, {rows, cols, std::vector<double>(rows * cols, std::nan(""))}, gap);
}

Operand Trial::total(Write write, int64_t cols, float deviation) {
  if (write == Write::accumulate) return input(DType::fp32, 1, cols, deviation);
  return {output(DType::fp32, 1, cols), {1, cols}};
}

View Trial::ints(const reference::Ints& values) {
  reference::Ints shifted(options_.misalignment);
  shifted.insert(shifted.end(), values.begin(), values.end());
  integers_.push_back(make_ints(backend_, shifted));
  return integers_.back().flat_range(options_.misalignment, std::ssize(values));
}

Documents Trial::documents(const reference::Ints& lengths) {
  return {ints(reference::offsets_of(lengths)), ints(reference::positions_of(lengths)),
          std::ranges::max(lengths)};
}

reference::Ints Trial::random_ints(int64_t count, int64_t limit) {
  reference::Ints values(count);
  for (int32_t& value : values) value = static_cast<int32_t>(mix64(++draws_) % limit);
  return values;
}

Matrix Trial::read(const View& view) {
  const std::vector<float> values = read_floats(backend_, view);
  return {view.rows, view.cols, {values.begin(), values.end()}};
}

void Trial::expect(const std::string& name, const View& view, const Matrix& expected,
                   Tolerance tolerance) {
  expect(name, read(view), view.dtype, expected, tolerance);
}

void Trial::expect(const std::string& name, const Matrix& found, DType stored,
                   const Matrix& expected, Tolerance tolerance) {
  require(found.rows == expected.rows && found.cols == expected.cols, "{} has the wrong shape",
          name);
  const double slack =
      tolerance.of_largest * std::max(largest_finite(expected), tolerance.least_scale);
  for (size_t i = 0; i < found.values.size(); ++i) {
    const double got = found.values[i];
    const double want = expected.values[i];
    outcome_.digest = random_bits(outcome_.digest, std::bit_cast<uint64_t>(got));
    double error = 0;
    if (std::isfinite(got) && std::isfinite(want)) {
      error = std::fabs(got - want) / (slack + rounding_error(stored, std::fabs(want) + slack));
    } else if (std::isfinite(got) ||
               (std::isfinite(want) && !(poisoned() && tolerance.poison_spreads))) {
      error = kInfinity;
    }
    if (error <= outcome_.error) continue;
    outcome_.error = error;
    outcome_.worst = fmt::format("{}[{}, {}] is {:.9g}, not {:.9g}", name, i / found.cols,
                                 i % found.cols, got, want);
  }
}

TrialOutcome Trial::finish() {
  for (const auto& [memory, start, view] : arrays_) {
    const float guard = rounded_to(memory.dtype, kGuard);
    std::vector<float> values = read_floats(backend_, memory);
    for (int64_t row = 0; row < view.rows; ++row) {
      std::fill_n(values.begin() + start + row * view.stride, view.cols, guard);
    }
    if (std::count(values.begin(), values.end(), guard) != std::ssize(values)) {
      outcome_.error = kInfinity;
      outcome_.worst = fmt::format("memory beside a {}x{} array changed", view.rows, view.cols);
    }
  }
  return outcome_;
}

}  // namespace lockstep
