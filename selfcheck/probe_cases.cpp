#include "selfcheck/probe_cases.h"

#include <cmath>
#include <limits>

#include "kernels/cuda/probes.h"

namespace lockstep {
namespace {

using cuda::kProbeLanes;
using cuda::Probe;
using reference::Matrix;

void check_mma(Trial& trial) {
  const Operand in = trial.input(24, 16);
  Operand sums = trial.input(DType::fp32, 16, 8);
  run_probe(trial.backend().device(), Probe::mma, in, sums);
  for (int64_t row = 0; row < 16; ++row) {
    for (int64_t col = 0; col < 8; ++col) {
      for (int64_t k = 0; k < 16; ++k) {
        sums.values(row, col) += in.values(row, k) * in.values(16 + col, k);
      }
    }
  }
  trial.expect("c", sums, sums.values);
}

void check_ldmatrix(Trial& trial, Probe probe) {
  const Operand in = trial.input(kProbeLanes, 8);
  const View out = trial.output(trial.dtype(), kProbeLanes, 8);
  run_probe(trial.backend().device(), probe, in, out);
  Matrix expected = in.values;
  for (int64_t row = 0; row < kProbeLanes && probe == Probe::ldmatrix_transposed; ++row) {
    for (int64_t col = 0; col < 8; ++col)
      expected(row, col) = in.values(row / 8 * 8 + col, row % 8);
  }
  trial.expect("matrices", out, expected, kExact);
}

void check_cp_async(Trial& trial, int64_t cols) {
  Operand in = trial.input(int64_t{2} * kProbeLanes, cols);
  const View out = trial.output(DType::fp32, in.values.rows, cols);
  run_probe(trial.backend().device(), Probe::cp_async, in, out);
  for (int64_t i = 0; i < out.size(); ++i) {
    if (i / cols % kProbeLanes % cuda::kProbeInvalidEvery == 0) in.values.values[i] = 0;
  }
  trial.expect("rows", out, in.values, kExact);
}

void check_exp2(Trial& trial) {
  Matrix exponents = trial.input(1, kProbeLanes).values;
  // As attention gives it for a hidden key, and for a very weak one.
  exponents(0, 0) = -std::numeric_limits<double>::infinity();
  exponents(0, 1) = -200;
  const View out = trial.output(DType::fp32, 1, kProbeLanes);
  run_probe(trial.backend().device(), Probe::exp2, trial.place(DType::fp32, exponents), out);
  for (double& value : exponents.values) value = std::exp2(value);
  trial.expect("powers", out, exponents, {1e-6});
}

}  // namespace

std::vector<KernelFamily> probe_families(DType dtype) {
  if (dtype == DType::fp32) {
    return {{"cp.async",
             {{"16 bytes", [](Trial& trial) { check_cp_async(trial, 4); }},
              {"4 bytes", [](Trial& trial) { check_cp_async(trial, 1); }}}},
            {"ex2.approx", {{"one warp", check_exp2}}}};
  }
  return {
      {"mma.sync", {{"m16n8k16", check_mma}}},
      {"ldmatrix",
       {{"x4", [](Trial& trial) { check_ldmatrix(trial, Probe::ldmatrix); }},
        {"x4.trans", [](Trial& trial) { check_ldmatrix(trial, Probe::ldmatrix_transposed); }}}}};
}

}  // namespace lockstep
