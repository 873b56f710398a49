#include <algorithm>

#include "core/error.h"
#include "selfcheck/cases/cases.h"
#include "selfcheck/reference_losses.h"

namespace lockstep {
namespace {

using reference::Ints;
using reference::Matrix;

// Whole logits on the device, which the kernels see as the slices of a split vocabulary.
struct SlicedLogits {
  View student;
  View teacher;  // optional
  View targets;
  Divergence divergence;
  Ints bounds;

  int64_t slices() const { return std::ssize(bounds) - 1; }

  DivergenceChunk slice(int64_t index, const View& statistics) const {
    const int64_t first = bounds[index];
    const int64_t count = bounds[index + 1] - first;
    return {{student.col_range(first, count), targets, first, statistics},
            teacher ? teacher.col_range(first, count) : View{},
            divergence};
  }

  View measure(Trial& trial) const {
    const int64_t cols = teacher ? kDivergenceStatistics : kLogitStatistics;
    const View parts = trial.output(DType::fp32, slices(), student.rows * cols);
    const auto part = [&](int64_t i) { return parts.row_range(i, 1).reshaped(student.rows, cols); };
    for (int64_t index = 0; index < slices(); ++index) {
      trial.kernels().logit_statistics(slice(index, part(index)).student);
      if (teacher) trial.kernels().divergence_statistics(slice(index, part(index)));
    }
    if (slices() == 1) return part(0);
    const View merged = trial.output(DType::fp32, student.rows, cols);
    trial.kernels().merge_statistics(parts, divergence, merged);
    return merged;
  }
};

Ints bounds_of(const Ints& cuts, int64_t cols) {
  Ints bounds = {0};
  bounds.insert(bounds.end(), cuts.begin(), cuts.end());
  bounds.push_back(static_cast<int32_t>(cols));
  return bounds;
}

Ints some_targets(Trial& trial, int64_t rows, int64_t cols) {
  Ints targets = trial.random_ints(rows, cols);
  for (int64_t t = 1; t < rows; t += 5) targets[t] = kNoTarget;
  targets[0] = static_cast<int32_t>(cols - 1);
  return targets;
}

void check_divergence(Trial& trial, const DivergenceShape& shape) {
  const Operand student = trial.input(shape.rows, shape.cols, shape.deviation, 3);
  const Operand teacher = shape.same_models
                              ? trial.place(DType::fp32, student.values)
                              : trial.input(shape.teacher_type.value_or(trial.dtype()), shape.rows,
                                            shape.cols, shape.deviation, 8);
  const Ints targets = some_targets(trial, shape.rows, shape.cols);
  const SlicedLogits logits{student, teacher, trial.ints(targets), shape.divergence,
                            bounds_of(shape.cuts, shape.cols)};
  const View statistics = logits.measure(trial);
  const auto [cross_entropies, divergences, dlogits] =
      reference::distillation(student.values, teacher.values, targets, shape.divergence,
                              shape.cross_entropy_scale, shape.divergence_scale);
  for (int64_t index = 0; index < logits.slices(); ++index) {
    const DivergenceLoss loss{shape.cross_entropy_scale, shape.divergence_scale,
                              trial.output(DType::fp32, shape.rows, 1),
                              trial.output(DType::fp32, shape.rows, 1)};
    trial.kernels().divergence_loss(logits.slice(index, statistics), loss);
    trial.expect("cross-entropies", loss.cross_entropies, cross_entropies);
    trial.expect("divergences", loss.divergences, divergences);
  }
  // The reverse gradient is a difference of terms as large as the divergence, which set the scale.
  Tolerance tolerance{.poison_spreads = true};
  if (shape.divergence.reverse && !trial.poisoned()) {
    tolerance.least_scale = std::ranges::max(divergences.values) * shape.divergence_scale /
                            shape.divergence.temperature;
  }
  const bool differentiates = shape.cross_entropy_scale != 0 || shape.divergence_scale != 0;
  trial.expect("logits", student, differentiates ? dlogits : student.values, tolerance);
  trial.expect("teacher", teacher, teacher.values, kExact);
}

void check_split_loss(Trial& trial, int64_t rows, int64_t cols, const Ints& cuts) {
  constexpr float kScale = 0.5;
  const Operand student = trial.input(rows, cols, 3);
  const Operand row_scales = trial.input(DType::fp32, rows, 1);
  const Ints targets = some_targets(trial, rows, cols);
  const SlicedLogits logits{student, {}, trial.ints(targets), {}, bounds_of(cuts, cols)};
  const View statistics = logits.measure(trial);
  reference::Loss expected = reference::cross_entropy(
      student.values, targets, 0, reference::logit_statistics(student.values, targets, 0), kScale);
  for (int64_t i = 0; i < rows * cols; ++i)
    expected.dlogits.values[i] *= row_scales.values(i / cols, 0);
  for (int64_t index = 0; index < logits.slices(); ++index) {
    LogitChunk chunk = logits.slice(index, statistics).student;
    chunk.row_scales = row_scales;
    const View losses = trial.output(DType::fp32, rows, 1);
    trial.kernels().cross_entropy(chunk, kScale, losses);
    trial.expect("losses", losses, expected.losses);
  }
  trial.expect("logits", student, expected.dlogits);
}

}  // namespace

KernelCase divergence_case(const DivergenceShape& shape) {
  return {fmt::format("{} KL {}x{} in {} slices, deviation {}, temperature {}",
                      shape.divergence.reverse ? "reverse" : "forward", shape.rows, shape.cols,
                      shape.cuts.size() + 1, shape.deviation, shape.divergence.temperature),
          [shape](Trial& trial) { check_divergence(trial, shape); }};
}

KernelCase split_loss_case(int64_t rows, int64_t cols, const std::vector<int32_t>& cuts) {
  return {fmt::format("loss {}x{} in {} slices, scaled by row", rows, cols, cuts.size() + 1),
          [=](Trial& trial) { check_split_loss(trial, rows, cols, cuts); }};
}

KernelCase preference_case(const std::vector<int32_t>& lengths, float deviation) {
  const auto body = [=](Trial& trial) {
    constexpr float kBeta = 0.25;
    const Ints offsets = reference::offsets_of(lengths);
    const int64_t pairs = std::ssize(lengths) / 2;
    const Operand losses = trial.input(DType::fp32, offsets.back(), 1, deviation);
    const Operand reference_losses = trial.input(DType::fp32, offsets.back(), 1, deviation);
    const auto by_pair = [&] { return trial.output(DType::fp32, pairs, 1); };
    const PairResults results{by_pair(), by_pair(), by_pair(), by_pair()};
    // Only as long as the pairs, so that the guards show a write past them.
    const View token_scales = trial.output(DType::fp32, offsets[2 * pairs], 1);
    trial.kernels().preference_loss(
        {losses, reference_losses, trial.ints(offsets), kBeta, results, token_scales});
    const reference::Preferred expected =
        reference::preferences(losses.values, reference_losses.values, offsets, pairs, kBeta);
    trial.expect("losses", results.losses, expected.losses);
    trial.expect("margins", results.margins, expected.margins);
    trial.expect("wins", results.wins, expected.wins, kExact);
    trial.expect("chosen rewards", results.chosen_rewards, expected.chosen_rewards);
    trial.expect("token scales", token_scales, expected.token_scales);
  };
  return {fmt::format("preferences among {} documents, deviation {}", lengths.size(), deviation),
          body};
}

}  // namespace lockstep
