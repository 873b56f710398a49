#include "selfcheck/arrays.h"

#include <algorithm>
#include <utility>

#include "core/half.h"
#include "selfcheck/tensors.h"

namespace lockstep {

View Arrays::input(int64_t rows, int64_t cols, float deviation) {
  return repeating(dtype_, stored_, rows, cols, deviation);
}

View Arrays::wide_input(int64_t rows, int64_t cols) {
  return repeating(DType::fp32, DType::fp32, rows, cols, 1);
}

View Arrays::zeros(DType dtype, int64_t rows, int64_t cols) {
  return hold(backend_.allocator().zeros(dtype, rows, cols));
}

View Arrays::floats(int64_t rows, int64_t cols, std::span<const float> values) {
  return hold(make_tensor(backend_, DType::fp32, rows, cols, values));
}

View Arrays::ints(std::span<const int32_t> values) { return hold(make_ints(backend_, values)); }

// Drawing every value would take far longer than the kernels. The period is a prime, so rows and
// tiles still differ.
View Arrays::repeating(DType dtype, DType stored, int64_t rows, int64_t cols, float deviation) {
  constexpr int64_t kPeriod = 30'011;
  const View array = hold(backend_.allocator().empty(stored, rows, cols));
  std::vector<float> values =
      random_floats(held_.size(), std::min(kPeriod, array.size()), deviation);
  for (float& value : values) value = rounded_to(dtype, value);
  const View period = hold(make_tensor(backend_, stored, 1, std::ssize(values), values));
  backend_.device().copy(period, array.flat_range(0, period.cols), Stream::compute);
  for (int64_t filled = period.cols; filled < array.size(); filled *= 2) {
    const int64_t count = std::min(filled, array.size() - filled);
    backend_.device().copy(array.flat_range(0, count), array.flat_range(filled, count),
                           Stream::compute);
  }
  return array;
}

View Arrays::hold(Tensor tensor) { return held_.emplace_back(std::move(tensor)); }

}  // namespace lockstep
