#include "tests/emulator/cublas_product.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "core/half.h"
#include "tests/emulator/control.h"
#include "tests/emulator/memory.h"

namespace lockstep::emulator::cublas {
namespace {

// op(matrix) in fp32, packed.
std::vector<float> load(const void* memory, const Layout& matrix, bool transposed) {
  std::vector<float> values(matrix.rows * matrix.cols);
  std::vector<float> column(matrix.rows);
  for (size_t j = 0; j < matrix.cols; ++j) {
    decode(static_cast<const char*>(memory) + j * matrix.pitch(), matrix.dtype, column);
    for (size_t i = 0; i < matrix.rows; ++i) {
      values[transposed ? j + i * matrix.cols : i + j * matrix.rows] = column[i];
    }
  }
  return values;
}

__attribute__((no_sanitize("address", "undefined"))) void add_products(float* __restrict sums,
                                                                       const float* __restrict a,
                                                                       const float* b, size_t rows,
                                                                       size_t first, size_t last) {
  for (size_t k = first; k < last; ++k) {
#pragma omp simd
    for (size_t i = 0; i < rows; ++i) sums[i] += a[i + k * rows] * b[k];
  }
}

// Its GELU is the tanh form.
double gelu_of(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double gelu_slope_at(double x) {
  constexpr double kStep = 1e-5;
  return (gelu_of(x + kStep) - gelu_of(x - kStep)) / (2 * kStep);
}

// On column j of D, whose sums are over `b_column`.
void apply_epilogue(const Problem& problem, size_t j, const float* b_column,
                    std::vector<float>& sums) {
  const float fault = settings().cublas == "wrong_epilogues" ? 1 : 0;
  const DType dtype = problem.d.dtype;
  if (problem.has_bias_gradient()) {
    const float sum[] = {std::accumulate(b_column, b_column + problem.depth(), fault)};
    encode(sum, dtype, static_cast<char*>(problem.operation.bias) + j * size_of(dtype));
  }
  if (!problem.has_aux()) return;
  char* aux = static_cast<char*>(problem.operation.aux) + j * problem.aux().pitch();
  if (problem.has_gelu()) {
    encode(sums, dtype, aux);
    for (float& value : sums) value = static_cast<float>(gelu_of(value)) + fault;
    return;
  }
  std::vector<float> inputs(sums.size());
  decode(aux, dtype, inputs);
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = sums[i] * static_cast<float>(gelu_slope_at(inputs[i])) + fault;
  }
}

}  // namespace

Job Product::job() const {
  return {"cuBLASLt",
          {problem.a_transposed() ? 'T' : 'N', problem.b_transposed() ? 'T' : 'N'},
          {problem.a.bytes() + problem.b.bytes() + (beta != 0 ? problem.c.bytes() : 0),
           problem.d.bytes(),
           static_cast<int64_t>(2 * problem.d.rows * problem.d.cols * problem.depth())}};
}

// Whole waves of 256 x 128 tiles on 132 SMs.
double Product::modelled_seconds() const {
  constexpr double kSecondsOfDepth = 1e-8;
  constexpr double kFactors[kSpeeds] = {1, 1.2, 0.8, 0.5};
  const size_t tiles = (problem.d.rows + 255) / 256 * ((problem.d.cols + 127) / 128);
  const size_t waves = (tiles + 131) / 132;
  const bool drags =
      settings().cublas == "slow" || (settings().cublas == "slow_epilogues" && problem.is_fused());
  return kSecondsOfDepth * static_cast<double>(waves * problem.depth()) *
         kFactors[static_cast<int>(algorithm.speed)] * (drags ? 100 : 1);
}

// The depth is split in two at a point that moves with the alignment and the speed, so that bits
// which depend on the algorithm show it.
bool Product::operator()() const {
  const Layout& out = problem.d;
  const size_t depth = problem.depth();
  const auto& promised = algorithm.given.alignment;
  const size_t split = depth * (1 + static_cast<size_t>(algorithm.speed)) /
                       (1 + std::bit_width(std::min({promised[0], promised[1], promised[3]})));
  const bool rounds_parts =
      (algorithm.given.reduction_schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
  const std::vector<float> left = load(a, problem.a, problem.a_transposed());
  const std::vector<float> right = load(b, problem.b, problem.b_transposed());
  const std::vector<float> old = beta != 0 ? load(c, problem.c, false) : std::vector<float>();
  float factor = alpha;
  for (const float* scale : {problem.operation.a_scale, problem.operation.b_scale}) {
    if (scale != nullptr) factor *= *scale;
  }
  std::vector<float> bias(out.rows);
  if (problem.has_bias()) decode(problem.operation.bias, out.dtype, bias);
  for (size_t j = 0; j < out.cols; ++j) {
    std::vector<float> first(out.rows);
    std::vector<float> sums(out.rows);
    add_products(first.data(), left.data(), &right[j * depth], out.rows, 0, std::min(split, depth));
    add_products(sums.data(), left.data(), &right[j * depth], out.rows, split, depth);
    for (size_t i = 0; i < out.rows; ++i) {
      sums[i] = factor * (sums[i] + (rounds_parts ? rounded_to(out.dtype, first[i]) : first[i]));
      sums[i] += (old.empty() ? 0 : beta * old[i + j * out.rows]) + bias[i];
    }
    apply_epilogue(problem, j, &right[j * depth], sums);
    if (algorithm.speed == Speed::fastest_but_wrong && j == out.cols - 1) sums.back() += 1;
    encode(sums, out.dtype, static_cast<char*>(d) + j * out.pitch());
  }
  if (workspace != nullptr) {
    std::memset(workspace, kPoison, std::min<size_t>(algorithm.given.workspace, 4096));
  }
  return true;
}

}  // namespace lockstep::emulator::cublas
