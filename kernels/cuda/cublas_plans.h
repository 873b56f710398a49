#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <numeric>
#include <type_traits>
#include <vector>

#include "kernels/cuda/cublas.h"
#include "kernels/kernels.h"

// Our products in cuBLASLt's terms.
namespace lockstep::cuda {

// What Hopper needs. Older cards use it to split a small weight's gradient over many tokens.
constexpr int64_t kMatmulWorkspaceBytes = int64_t{32} << 20;
// No kernel gains from more.
constexpr int64_t kBestAlignment = 16;

using Algorithm = cublasLtMatmulAlgo_t;

// What follows a product in the same kernel, beside its bias. Each has one more operand.
enum class Epilogue : uint8_t {
  none,
  gelu,           // of `out`, into a matrix like it
  gelu_gradient,  // `out` is multiplied by GELU's slope at a matrix like it
  bias_gradient,  // the transposed a's rows are summed into an fp32 row
};

struct MatrixShape {
  explicit MatrixShape(const View& view)
      : dtype(view.dtype),
        rows(view.rows),
        cols(view.cols),
        stride(view.rows > 1 ? view.stride : view.cols) {}

  int64_t pitch() const { return stride * size_of(dtype); }
  int64_t row_bytes() const { return cols * size_of(dtype); }
  // What every row keeps if the first has it.
  uint32_t alignment() const { return std::gcd(pitch(), kBestAlignment); }
  auto operator<=>(const MatrixShape&) const = default;  // NOLINT(modernize-use-nullptr)

  DType dtype;
  int64_t rows;
  int64_t cols;
  int64_t stride;
};

// All that a plan depends on.
struct MatmulProblem {
  MatrixShape a;
  MatrixShape b;
  MatrixShape out;
  bool transpose_a;
  bool transpose_b;
  bool has_bias;
  Epilogue epilogue;

  auto operator<=>(const MatmulProblem&) const = default;  // NOLINT(modernize-use-nullptr)
};

MatmulProblem problem_of(const Matmul& args, Epilogue epilogue);

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

struct MatmulPlan {
  MatmulProblem problem;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a;
  Owned<cublasLtMatrixLayout_t> b;
  Owned<cublasLtMatrixLayout_t> out;
  Algorithm algorithm{};
};

class CublasPlanner {
 public:
  CublasPlanner();

  int64_t version() const;
  // Without an algorithm.
  MatmulPlan describe(const MatmulProblem& problem) const;
  // The heuristic's, best first. There may be none.
  std::vector<Algorithm> algorithms(const MatmulPlan& plan, int most) const;
  bool can_run(const MatmulPlan& plan, const Algorithm& algorithm) const;

  // The operands must have the alignment that their strides allow, and rows that of kBestAlignment.
  void multiply(const MatmulPlan& plan, const Matmul& args, void* epilogue_operand, void* workspace,
                cudaStream_t stream) const;

 private:
  Owned<cublasLtMatrixLayout_t> layout(const MatrixShape& shape) const;
  void point_epilogue_at(const MatmulPlan& plan, const void* bias, const void* gelu_input) const;
  void point_scales_at(const MatmulPlan& plan, const void* a_scale, const void* b_scale) const;
  template <typename Value>
  void set(const MatmulPlan& plan, cublasLtMatmulDescAttributes_t attribute, Value value) const;
  void check(cublasStatus_t status, const char* action) const;

  Cublas api_;
  Owned<cublasLtHandle_t> handle_;
};

}  // namespace lockstep::cuda
