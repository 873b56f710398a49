// cuBLASLt's matrices are column-major, so it sees each of ours transposed and computes
// out' = op(b)' op(a)': its A is our b.
#include "kernels/cuda/cublas_plans.h"

#include "core/error.h"
#include "core/integers.h"

namespace lockstep::cuda {
namespace {

cudaDataType_t cuda_type(DType dtype) {
  if (is_fp8(dtype)) return dtype == DType::e4m3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
  return dtype == DType::fp32 ? CUDA_R_32F : dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

cublasLtEpilogue_t cublas_epilogue(const MatmulProblem& problem) {
  switch (problem.epilogue) {
    case Epilogue::gelu:
      return problem.has_bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    case Epilogue::gelu_gradient:
      return CUBLASLT_EPILOGUE_DGELU;
    case Epilogue::bias_gradient:
      return CUBLASLT_EPILOGUE_BGRADB;
    default:
      return problem.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

bool involves_gelu(const MatmulProblem& problem) {
  return problem.epilogue == Epilogue::gelu || problem.epilogue == Epilogue::gelu_gradient;
}

}  // namespace

MatmulProblem problem_of(const Matmul& args, Epilogue epilogue) {
  return {MatrixShape(args.a),
          MatrixShape(args.b),
          MatrixShape(args.out),
          args.transpose_a,
          args.transpose_b,
          args.bias.size() > 0,
          epilogue};
}

template <typename Value>
void CublasPlanner::set(const MatmulPlan& plan, cublasLtMatmulDescAttributes_t attribute,
                        Value value) const {
  check(api_.cublasLtMatmulDescSetAttribute(plan.operation.get(), attribute,
                                            static_cast<const void*>(&value), sizeof value),
        "describe a matmul");
}

CublasPlanner::CublasPlanner() {
  cublasLtHandle_t handle = nullptr;
  check(api_.cublasLtCreate(&handle), "start");
  handle_ = {handle, api_.cublasLtDestroy};
}

int64_t CublasPlanner::version() const { return narrow<int64_t>(api_.cublasLtGetVersion()); }

MatmulPlan CublasPlanner::describe(const MatmulProblem& problem) const {
  // CUBLAS_COMPUTE_32F never drops fp32 inputs to TF32.
  cublasLtMatmulDesc_t operation = nullptr;
  check(api_.cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describe a matmul");
  MatmulPlan plan{problem,
                  {operation, api_.cublasLtMatmulDescDestroy},
                  layout(problem.a),
                  layout(problem.b),
                  layout(problem.out)};
  set(plan, CUBLASLT_MATMUL_DESC_TRANSA, problem.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(plan, CUBLASLT_MATMUL_DESC_TRANSB, problem.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, cublas_epilogue(problem));
  if (involves_gelu(problem)) set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, problem.out.stride);
  // The heuristic reads only these pointers' alignment.
  const auto* aligned =
      reinterpret_cast<const void*>(kBestAlignment);  // NOLINT(performance-no-int-to-ptr)
  point_epilogue_at(plan, aligned, aligned);
  point_scales_at(plan, aligned, aligned);
  // A forward product leaves its sums in the tensor cores. Gradients need them carried in fp32.
  if (problem.a.dtype == DType::e4m3) set(plan, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
  return plan;
}

std::vector<Algorithm> CublasPlanner::algorithms(const MatmulPlan& plan, int most) const {
  cublasLtMatmulPreference_t wishes = nullptr;
  check(api_.cublasLtMatmulPreferenceCreate(&wishes), "describe a search");
  const Owned<cublasLtMatmulPreference_t> owner(wishes, api_.cublasLtMatmulPreferenceDestroy);
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(api_.cublasLtMatmulPreferenceSetAttribute(wishes, attribute,
                                                    static_cast<const void*>(&value), sizeof value),
          "describe a search");
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kMatmulWorkspaceBytes});
  // The other schemes round partial sums to the output's type.
  wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, plan.problem.b.alignment());
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, plan.problem.a.alignment());
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, plan.problem.out.alignment());
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, plan.problem.out.alignment());

  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int found = 0;
  const cublasStatus_t status = api_.cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), plan.operation.get(), plan.b.get(), plan.a.get(), plan.out.get(),
      plan.out.get(), wishes, most, results.data(), &found);
  // An epilogue is only ever an option, however the library words its refusal.
  const bool refused = status == CUBLAS_STATUS_NOT_SUPPORTED ||
                       (status != CUBLAS_STATUS_SUCCESS && plan.problem.epilogue != Epilogue::none);
  if (refused) return {};
  check(status, "plan a matmul");
  std::vector<Algorithm> usable;
  for (int i = 0; i < found; ++i) {
    if (results[i].state == CUBLAS_STATUS_SUCCESS) usable.push_back(results[i].algo);
  }
  return usable;
}

bool CublasPlanner::can_run(const MatmulPlan& plan, const Algorithm& algorithm) const {
  cublasLtMatmulHeuristicResult_t result{};
  const cublasStatus_t status =
      api_.cublasLtMatmulAlgoCheck(handle_.get(), plan.operation.get(), plan.b.get(), plan.a.get(),
                                   plan.out.get(), plan.out.get(), &algorithm, &result);
  return status == CUBLAS_STATUS_SUCCESS && result.workspaceSize <= size_t{kMatmulWorkspaceBytes};
}

void CublasPlanner::multiply(const MatmulPlan& plan, const Matmul& args, void* epilogue_operand,
                             void* workspace, cudaStream_t stream) const {
  const Epilogue epilogue = plan.problem.epilogue;
  // To cuBLASLt, GELU's output is the result, and its input is the extra operand.
  void* result = epilogue == Epilogue::gelu ? epilogue_operand : args.out.data;
  point_epilogue_at(plan, epilogue == Epilogue::bias_gradient ? epilogue_operand : args.bias.data,
                    epilogue == Epilogue::gelu ? args.out.data : epilogue_operand);
  point_scales_at(plan, args.a_scale.data, args.b_scale.data);
  const float alpha = 1;
  const float beta = args.write == Write::accumulate ? 1 : 0;
  check(api_.cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, args.b.data, plan.b.get(),
                            args.a.data, plan.a.get(), &beta, result, plan.out.get(), result,
                            plan.out.get(), &plan.algorithm, workspace, kMatmulWorkspaceBytes,
                            stream),
        "multiply");
}

Owned<cublasLtMatrixLayout_t> CublasPlanner::layout(const MatrixShape& shape) const {
  cublasLtMatrixLayout_t made = nullptr;
  check(api_.cublasLtMatrixLayoutCreate(&made, cuda_type(shape.dtype), shape.cols, shape.rows,
                                        shape.stride),
        "describe a matrix");
  return {made, api_.cublasLtMatrixLayoutDestroy};
}

void CublasPlanner::point_epilogue_at(const MatmulPlan& plan, const void* bias,
                                      const void* gelu_input) const {
  if (plan.problem.has_bias || plan.problem.epilogue == Epilogue::bias_gradient) {
    set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  if (involves_gelu(plan.problem)) set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, gelu_input);
}

void CublasPlanner::point_scales_at(const MatmulPlan& plan, const void* a_scale,
                                    const void* b_scale) const {
  if (!is_fp8(plan.problem.a.dtype)) return;
  set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b_scale);
  set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a_scale);
}

void CublasPlanner::check(cublasStatus_t status, const char* action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt could not {}: {}", action, api_.cublasLtGetStatusString(status));
}

}  // namespace lockstep::cuda
