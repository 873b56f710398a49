#include "model/rounding.h"

#include <algorithm>
#include <vector>

#include "core/half.h"
#include "model/parameters.h"

namespace lockstep {
namespace {

constexpr int64_t kRoundedAtOnce = 1 << 14;
// Of the update's norm. docs/models.md has the measurements.
constexpr double kMostRoundingError = 0.05;

bool keeps_matrix(const Parameter& matrix, WeightSource& weights, WeightSource& start,
                  DType dtype) {
  std::vector<float> after(std::min(matrix.size(), kRoundedAtOnce));
  std::vector<float> before(after.size());
  weights.read(matrix, 0, after);
  start.read(matrix, 0, before);
  double update_squares = 0;
  double error_squares = 0;
  for (size_t i = 0; i < after.size(); ++i) {
    const double update = after[i] - before[i];
    const double error = rounded_to(dtype, after[i]) - after[i];
    update_squares += update * update;
    error_squares += error * error;
  }
  return update_squares == 0 ||
         error_squares <= kMostRoundingError * kMostRoundingError * update_squares;
}

}  // namespace

bool rounding_keeps_update(const ModelShape& shape, WeightSource& weights, WeightSource& start,
                           DType dtype) {
  return std::ranges::all_of(all_parameters(shape), [&](const Parameter& parameter) {
    return parameter.matrix.empty() || keeps_matrix(parameter, weights, start, dtype);
  });
}

DType lossless_type(const ModelShape& shape, WeightSource& weights,
                    const std::set<std::string>& left_out) {
  const auto is_exact = [](float value) { return rounded_to(DType::bf16, value) == value; };
  std::vector<float> values;
  for (const Parameter& parameter : all_parameters(shape)) {
    if (left_out.contains(parameter.name)) continue;
    for (int64_t first = 0; first < parameter.size(); first += kRoundedAtOnce) {
      values.resize(std::min(kRoundedAtOnce, parameter.size() - first));
      weights.read(parameter, first, values);
      if (!std::ranges::all_of(values, is_exact)) return DType::fp32;
    }
  }
  return DType::bf16;
}

}  // namespace lockstep
