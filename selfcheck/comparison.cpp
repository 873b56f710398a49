#include "selfcheck/comparison.h"

#include <fmt/format.h>

#include "core/exact_sum.h"
#include "selfcheck/tensors.h"

namespace lockstep {
namespace {

// Two fp32 sums of thousands of terms in different orders, one by tensor cores, which truncate.
constexpr double kLongSums = 5e-5;

reference::Matrix values_of(Backend& backend, const View& view) {
  if (is_floating(view.dtype)) {
    const std::vector<float> values = read_floats(backend, view);
    return {view.rows, view.cols, {values.begin(), values.end()}};
  }
  return {1, 1, {exact_total(read_integers<int64_t>(backend, view))}};
}

void compare(Trial& trial, Backend& host, const Workload& workload, const LayerSizes& sizes) {
  Arrays tested_arrays(trial.backend(), trial.dtype(), trial.dtype());
  Arrays trusted_arrays(host, trial.dtype(), DType::fp32);
  const Call tested = workload.prepare(tested_arrays, sizes);
  const Call trusted = workload.prepare(trusted_arrays, sizes);
  tested.run();
  (trusted.exact && !trial.backend().device().is_host() ? trusted.exact : trusted.run)();
  for (size_t i = 0; i < tested.outputs.size(); ++i) {
    const auto& [name, view] = tested.outputs[i];
    const DType stored = is_floating(view.dtype) ? view.dtype : DType::fp32;
    const double rounding = tested.rounds_inside ? 2 * unit_roundoff(stored) : 0;
    trial.expect(name, values_of(trial.backend(), view), stored,
                 values_of(host, trusted.outputs[i].second), {kLongSums + rounding});
  }
}

}  // namespace

KernelFamily compared_with(Backend& host, const Workload& workload,
                           const std::vector<LayerSizes>& sizes) {
  KernelFamily family{workload.name, {}};
  for (const LayerSizes& each : sizes) {
    family.cases.push_back(
        {fmt::format("{} tokens, {}/{} heads of {}", each.tokens(), each.heads, each.kv_heads,
                     each.head_size),
         [&host, workload, each](Trial& trial) { compare(trial, host, workload, each); }});
  }
  return family;
}

}  // namespace lockstep
