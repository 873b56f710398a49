#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.h"
#include "core/exact_sum.h"
#include "core/half.h"
#include "kernels/scalar_rules.h"
#include "selfcheck/cases/cases.h"

// Most of these kernels promise exact bits, so they are compared with scalar fp32 code.
namespace lockstep {
namespace {

using reference::Matrix;

struct ScalarMath {
  static float constant(float value) { return value; }
  static float mul(float a, float b) { return a * b; }
  static float div(float a, float b) { return a / b; }
  static float sqrt(float a) { return std::sqrt(a); }
  static float fma(float a, float b, float c) { return std::fma(a, b, c); }
};

Matrix rounded(DType dtype, Matrix matrix) {
  for (double& value : matrix.values) value = rounded_to(dtype, static_cast<float>(value));
  return matrix;
}

void check_adamw(Trial& trial, int64_t count, bool has_working) {
  constexpr AdamWStep kStep{0.37F, 0.9F, 0.1F, 0.95F, 0.05F, 2.1F, 1e-8F, 0.03F, 0.997F};
  Operand master = trial.input(DType::fp32, 1, count, 0.05F);
  const Operand gradient = trial.input(DType::fp32, 1, count);
  Operand first = trial.input(DType::fp32, 1, count);
  Matrix squares = trial.input(DType::fp32, 1, count).values;
  for (double& value : squares.values) value *= value;
  Operand second = trial.place(DType::fp32, squares);
  const View working = has_working ? trial.output(trial.dtype(), 1, count) : View{};
  trial.kernels().adamw({master, gradient, first, second, working}, kStep);
  for (int64_t i = 0; i < count; ++i) {
    const auto at = [i](const Operand& operand) {
      return static_cast<float>(operand.values(0, i));
    };
    float state[] = {at(first), at(second), at(master)};
    adamw_rule(ScalarMath{}, kStep, at(gradient), state[0], state[1], state[2]);
    first.values(0, i) = state[0];
    second.values(0, i) = state[1];
    master.values(0, i) = state[2];
  }
  trial.expect("first moment", first, first.values, kExact);
  trial.expect("second moment", second, second.values, kExact);
  trial.expect("master", master, master.values, kExact);
  if (working) trial.expect("working", working, rounded(working.dtype, master.values), kExact);
}

// The bins that `kernel` leaves after two calls, the second of which must add to the first.
std::vector<int64_t> bins_after_two_calls(Trial& trial, const View& values,
                                          void (Kernels::*kernel)(const View&, const View&)) {
  const Tensor bins = trial.backend().allocator().zeros(DType::int64, 1, kExactSumBins);
  (trial.kernels().*kernel)(values, bins);
  (trial.kernels().*kernel)(values, bins);
  std::vector<int64_t> found(kExactSumBins);
  download_now(trial.backend().device(), bins, found.data());
  return found;
}

// What a block of values reads back as.
std::vector<float> through_int8(const double* values) {
  float scale = 0;
  for (int64_t i = 0; i < kNormBlock; ++i) {
    if (!std::isfinite(values[i])) return std::vector(kNormBlock, std::nanf(""));
    scale = std::max(scale, std::fabs(static_cast<float>(values[i])) / 127);
  }
  std::vector<float> found(kNormBlock);
  for (int64_t i = 0; i < kNormBlock && scale > 0; ++i) {
    found[i] =
        scale * std::clamp(std::rint(static_cast<float>(values[i]) / scale), -127.0F, 127.0F);
  }
  return found;
}

}  // namespace

KernelCase adamw_case(int64_t count, bool working) {
  return {fmt::format("adamw on {}", count),
          [=](Trial& trial) { check_adamw(trial, count, working); }};
}

// The mixtures of types and the aliases that Muon has.
KernelCase axpby_case(int64_t count) {
  const auto body = [=](Trial& trial) {
    constexpr float kA = -0.37F;
    constexpr float kB = 0.95F;
    const auto combined = [](const Operand& x, const Operand& y) {
      Matrix sum = x.values;
      for (int64_t i = 0; i < sum.cols; ++i) {
        sum(0, i) = std::fma(kA, static_cast<float>(x.values(0, i)),
                             kB * static_cast<float>(y.values(0, i)));
      }
      return sum;
    };
    const Operand narrow = trial.input(1, count);
    const Operand wide = trial.input(DType::fp32, 1, count);
    const View out = trial.output(trial.dtype(), 1, count);
    const View copy = trial.output(trial.dtype(), 1, count);
    trial.kernels().axpby({kA, wide, kB, narrow, out});
    trial.expect("out", out, rounded(out.dtype, combined(wide, narrow)), kExact);
    trial.kernels().axpby({kA, narrow, kB, wide, wide, copy});
    trial.expect("in place", wide, combined(narrow, wide), kExact);
    trial.expect("copy", copy, rounded(copy.dtype, combined(narrow, wide)), kExact);
  };
  return {fmt::format("axpby on {}", count), body};
}

KernelCase normalize_case(int64_t rows, int64_t cols, float deviation) {
  const auto body = [=](Trial& trial) {
    constexpr float kEpsilon = 0.01F;
    Operand x = trial.input(rows, cols, deviation);
    trial.kernels().normalize(x, kEpsilon);
    double squares = 0;
    for (const double value : x.values.values) squares += value * value;
    const auto norm = static_cast<float>(std::sqrt(squares));
    const float divisor = rounded_to(trial.dtype(), std::max(norm, kEpsilon));
    for (double& value : x.values.values) value /= divisor;
    trial.expect("x", x, x.values, {.poison_spreads = true});
  };
  return {fmt::format("normalize {} by {}, deviation {}", rows, cols, deviation), body};
}

KernelCase cast_case(int64_t count) {
  const auto body = [=](Trial& trial) {
    const Operand from = trial.input(1, count, 100);
    for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
      const View to = trial.output(dtype, 1, count);
      trial.kernels().cast(from, to);
      trial.expect(std::string(name_of(dtype)), to, rounded(dtype, from.values), kExact);
    }
  };
  return {fmt::format("cast of {}", count), body};
}

KernelCase sum_rows_case(int64_t rows, int64_t cols, Write write) {
  const auto body = [=](Trial& trial) {
    const Operand terms = trial.input(rows, cols);
    Operand total = trial.total(write, cols);
    trial.kernels().sum_rows(terms, total, write);
    for (int64_t i = 0; i < rows * cols; ++i) {
      double& sum = total.values(0, i % cols);
      sum = static_cast<float>(sum) + static_cast<float>(terms.values.values[i]);
    }
    trial.expect("sum", total, total.values, kExact);
  };
  return {fmt::format("sum of {} rows of {}", rows, cols), body};
}

KernelCase bias_gradient_case(int64_t rows, int64_t cols, Write write) {
  const auto body = [=](Trial& trial) {
    const Operand dy = trial.input(rows, cols);
    const Operand dbias = trial.total(write, cols);
    trial.kernels().bias_gradient(dy, dbias, write);
    trial.expect("dbias", dbias, sum(reference::column_sums(dy.values), dbias.values));
  };
  return {fmt::format("bias gradient of {} rows of {}", rows, cols), body};
}

KernelCase int8_case(int64_t rows, int64_t blocks, Write write, float deviation) {
  const auto body = [=](Trial& trial) {
    const int64_t cols = blocks * kNormBlock;
    const Operand values = trial.input(DType::fp32, rows, cols, deviation);
    Operand total = trial.total(write, cols, deviation);
    const int64_t bytes = int8_bytes(cols);
    const View words = trial.output(DType::fp32, rows, bytes / size_of(DType::fp32));
    const View packed{words.data, DType::byte, rows, bytes, bytes};
    trial.kernels().pack_int8(values, packed);
    trial.kernels().sum_int8_rows(packed, total, write);
    for (int64_t first = 0; first < rows * cols; first += kNormBlock) {
      const std::vector<float> block = through_int8(&values.values.values[first]);
      for (int64_t i = 0; i < kNormBlock; ++i) {
        double& sum = total.values(0, first % cols + i);
        sum = static_cast<float>(sum) + block[i];
      }
    }
    trial.expect("sum", total, total.values, kExact);
  };
  return {fmt::format("int8 sum of {} rows of {} blocks, deviation {}", rows, blocks, deviation),
          body};
}

// Two calls must come to the hash of the whole. Its indices pass 2^32.
KernelCase hash_case(int64_t count) {
  const auto body = [=](Trial& trial) {
    constexpr uint64_t kKey = 0xFEDC'BA98'7654'3210;
    constexpr int64_t kFirst = (int64_t{1} << 32) - 7;
    const Operand values = trial.input(DType::fp32, 1, count);
    const Tensor sum = trial.backend().allocator().zeros(DType::int64, 1, 1);
    const int64_t cut = count / 3;
    trial.kernels().hash_values(values.view.flat_range(cut, count - cut), kKey, kFirst + cut, sum);
    trial.kernels().hash_values(values.view.flat_range(0, cut), kKey, kFirst, sum);
    uint64_t excess = 0;
    download_now(trial.backend().device(), sum, &excess);
    for (int64_t i = 0; i < count; ++i) {
      excess -= hash_term(hash_salt(kKey, kFirst + i),
                          std::bit_cast<uint32_t>(static_cast<float>(values.values(0, i))));
    }
    trial.expect("excess in the sum", {1, 1, {static_cast<double>(excess)}}, DType::fp32, {1, 1},
                 kExact);
  };
  return {fmt::format("hash of {}", count), body};
}

KernelCase exact_sum_case(int64_t blocks) {
  const auto body = [=](Trial& trial) {
    const Operand values = trial.input(DType::fp32, 1, blocks * kNormBlock);
    const View odd_count = values.view.flat_range(0, values.view.cols - 1);
    const std::vector<int64_t> bins = bins_after_two_calls(trial, odd_count, &Kernels::exact_sum);
    Matrix excess{1, kExactSumBins, {bins.begin(), bins.end()}};
    for (int64_t i = 0; i < odd_count.cols; ++i) {
      const ExactTerm term =
          exact_term(std::bit_cast<uint32_t>(static_cast<float>(values.values(0, i))));
      excess(0, term.bin) -= 2 * static_cast<double>(term.amount);
    }
    trial.expect("excess in the bins", excess, DType::fp32, {1, kExactSumBins}, kExact);

    double squares = 0;
    for (const double value : values.values.values) squares += 2 * value * value;
    const double found =
        exact_total(bins_after_two_calls(trial, values, &Kernels::exact_sum_squares));
    trial.expect("sum of squares", {1, 1, {found}}, DType::fp32, {1, 1, {squares}}, {1e-6});
  };
  return {fmt::format("exact sums of {} blocks", blocks), body};
}

}  // namespace lockstep
