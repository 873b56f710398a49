// cuBLASLt, as far as the back end uses it. The rules are those of its manual and of cublasLt.h.
#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "tests/emulator/control.h"
#include "tests/emulator/cublas_product.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/runtime.h"
#include "tests/emulator/tally.h"

namespace lockstep::emulator {
namespace cublas {
namespace {

constexpr cublasStatus_t kSuccess = CUBLAS_STATUS_SUCCESS;
constexpr cublasStatus_t kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

template <typename Object, typename Handle>
Object& as(Handle handle) {
  return *reinterpret_cast<Object*>(handle);
}

template <typename Object, typename Handle>
cublasStatus_t create(Handle* handle) {
  *handle = reinterpret_cast<Handle>(new Object{});
  return kSuccess;
}

template <typename Object, typename Handle>
cublasStatus_t destroy(Handle handle) {
  delete &as<Object>(handle);
  return kSuccess;
}

template <typename Value>
cublasStatus_t assign(Value& attribute, const void* value, size_t bytes) {
  if (bytes != sizeof attribute) return reject(kInvalid, "an attribute of the wrong size");
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
  return kSuccess;
}

cublasStatus_t create_layout(cublasLtMatrixLayout_t* handle, cudaDataType type, uint64_t rows,
                             uint64_t cols, int64_t ld) {
  static const std::map<cudaDataType, DType> types = {{CUDA_R_32F, DType::fp32},
                                                      {CUDA_R_16BF, DType::bf16},
                                                      {CUDA_R_16F, DType::fp16},
                                                      {CUDA_R_8F_E4M3, DType::e4m3},
                                                      {CUDA_R_8F_E5M2, DType::e5m2}};
  if (!types.contains(type)) fault("an unmodelled type");
  create<Layout>(handle);
  as<Layout>(*handle) = {types.at(type), rows, cols, static_cast<size_t>(ld)};
  return kSuccess;
}

cublasStatus_t create_operation(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) fault("only true fp32 is modelled");
  return create<Operation>(handle);
}

cublasStatus_t set_operation(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                             const void* value, size_t bytes) {
  auto& operation = as<Operation>(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return assign(operation.transa, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return assign(operation.transb, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return assign(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return assign(operation.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
      return assign(operation.aux, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
      return assign(operation.aux_ld, value, bytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
      return assign(operation.a_scale, value, bytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
      return assign(operation.b_scale, value, bytes);
    case CUBLASLT_MATMUL_DESC_FAST_ACCUM:
      return assign(operation.fast_accumulation, value, bytes);
    default:
      fault("a matmul attribute is not modelled");
  }
}

cublasStatus_t set_preference(cublasLtMatmulPreference_t handle,
                              cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                              size_t bytes) {
  auto& preference = as<Preference>(handle);
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
    return assign(preference.workspace, value, bytes);
  }
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    return assign(preference.reduction_schemes, value, bytes);
  }
  const int matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  if (matrix < 0 || matrix > 3) fault("a preference is not modelled");
  return assign(preference.alignment[matrix], value, bytes);
}

Problem problem_from(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                     cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  return {as<Operation>(operation), as<Layout>(a), as<Layout>(b), as<Layout>(c), as<Layout>(d)};
}

Algorithm algorithm_from(const cublasLtMatmulAlgo_t* stored) {
  Algorithm algorithm;
  std::memcpy(static_cast<void*>(&algorithm), stored, sizeof algorithm);
  return algorithm;
}

// Ada's and Hopper's limits, which are the strictest, and those that TransformerEngine adds.
cublasStatus_t validate_fp8(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  if (settings().capability < 89) return reject(kUnsupported, "FP8 needs sm_89 or later");
  if (!is_fp8(a.dtype) || !is_fp8(b.dtype) || (a.dtype == DType::e5m2 && b.dtype == DType::e5m2) ||
      is_fp8(c.dtype)) {
    return reject(kUnsupported, "no FP8 matmul has these types");
  }
  // With an fp32 or FP8 result, a bias has a 16-bit type of its own.
  if (c.dtype != d.dtype || problem.is_fused() || (problem.has_bias() && d.dtype == DType::fp32)) {
    fault("this result or epilogue of an FP8 matmul is not modelled");
  }
  if (!problem.a_transposed() || problem.b_transposed()) {
    return reject(kUnsupported, "FP8 takes only a transposed A and a plain B");
  }
  if (d.cols % 8 != 0) return reject(kUnsupported, "FP8 needs B's columns in multiples of 8");
  if (operation.a_scale == nullptr || operation.b_scale == nullptr) {
    return reject(kInvalid, "FP8 needs the scales of A and B");
  }
  for (const Layout& matrix : {a, b, c, d}) {
    if (matrix.pitch() % 16 != 0 || matrix.rows * size_of(matrix.dtype) % 16 != 0) {
      return reject(kUnsupported, "FP8 needs columns and leading dimensions of 16 whole bytes");
    }
  }
  return kSuccess;
}

cublasStatus_t validate(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  constexpr cublasLtEpilogue_t kModelled[] = {
      CUBLASLT_EPILOGUE_DEFAULT,       CUBLASLT_EPILOGUE_BIAS,  CUBLASLT_EPILOGUE_GELU_AUX,
      CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU, CUBLASLT_EPILOGUE_BGRADB};
  if (std::ranges::count(kModelled, operation.epilogue) == 0) fault("an epilogue is not modelled");
  for (const Layout& matrix : {a, b, c, d}) {
    if (matrix.rows == 0 || matrix.cols == 0 || matrix.ld < matrix.rows) {
      return reject(kInvalid, "an empty matrix, or one whose columns overlap");
    }
  }
  const bool fits = (problem.a_transposed() ? a.cols : a.rows) == d.rows &&
                    (problem.b_transposed() ? b.rows : b.cols) == d.cols &&
                    (problem.b_transposed() ? b.cols : b.rows) == problem.depth() &&
                    c.rows == d.rows && c.cols == d.cols;
  if (!fits) return reject(kInvalid, "the matrices' sizes do not fit together");
  if (problem.has_fp8()) return validate_fp8(problem);
  if (operation.a_scale != nullptr || operation.b_scale != nullptr ||
      operation.fast_accumulation != 0) {
    return reject(kInvalid, "only FP8 takes scales and fast accumulation");
  }
  if (a.dtype != b.dtype || c.dtype != d.dtype || (d.dtype != a.dtype && d.dtype != DType::fp32)) {
    return reject(kUnsupported, "no matmul has these types");
  }
  if (problem.has_aux() && (operation.aux_ld % 8 != 0 || problem.aux().ld < d.rows)) {
    return reject(kInvalid, "GELU's input has a bad leading dimension");
  }
  return problem.is_fused() && settings().cublas.empty() ? kUnsupported : kSuccess;
}

bool suits(const Algorithm& algorithm, const Problem& problem) {
  return algorithm.epilogue == problem.operation.epilogue &&
         static_cast<int>(algorithm.speed) < kSpeeds &&
         (algorithm.speed != Speed::fast || problem.d.cols % 2 == 0);
}

cublasStatus_t heuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                         cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                         cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t preference,
                         int wanted, cublasLtMatmulHeuristicResult_t* results, int* found) {
  const Problem problem = problem_from(operation, a, b, c, d);
  if (wanted < 1) return kInvalid;
  if (const cublasStatus_t status = validate(problem); status != kSuccess) return status;
  const auto bias = reinterpret_cast<uintptr_t>(problem.operation.bias);
  *found = 0;
  for (int speed = 0; speed < (settings().cublas.empty() ? 1 : kSpeeds); ++speed) {
    const Algorithm algorithm{as<Preference>(preference), 1U << std::countr_zero(bias | 256),
                              problem.operation.epilogue, static_cast<Speed>(speed)};
    if (*found == wanted || !suits(algorithm, problem)) continue;
    results[*found] = {.workspaceSize = algorithm.given.workspace, .state = kSuccess};
    std::memcpy(&results[(*found)++].algo, &algorithm, sizeof algorithm);
  }
  ++counters().matmul_plans;
  return kSuccess;
}

cublasStatus_t check_algorithm(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                               cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                               cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                               const cublasLtMatmulAlgo_t* chosen,
                               cublasLtMatmulHeuristicResult_t* result) {
  const Problem problem = problem_from(operation, a, b, c, d);
  if (const cublasStatus_t status = validate(problem); status != kSuccess) return status;
  result->workspaceSize = algorithm_from(chosen).given.workspace;
  return suits(algorithm_from(chosen), problem) ? kSuccess : kUnsupported;
}

size_t library_version() { return CUBLAS_VERSION; }

bool is_usable(const void* memory, size_t bytes, size_t alignment) {
  return kind_of(memory, bytes) == Memory::device && is_aligned(memory, alignment);
}

cublasStatus_t matmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                      const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                      cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                      cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                      const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes,
                      cudaStream_t stream) {
  const Problem problem = problem_from(operation, a_layout, b_layout, c_layout, d_layout);
  if (const cublasStatus_t status = validate(problem); status != kSuccess) return status;
  const Algorithm algorithm = algorithm_from(chosen);
  if (!suits(algorithm, problem)) return reject(kUnsupported, "the algorithm is another problem's");
  if (algorithm.speed == Speed::fast && settings().cublas == "refuses_fast") return kUnsupported;
  const size_t biases = problem.has_bias_gradient() ? problem.d.cols : problem.d.rows;
  const uint32_t* alignment = algorithm.given.alignment;
  if (!is_usable(a, problem.a.extent(), alignment[0]) ||
      !is_usable(b, problem.b.extent(), alignment[1]) ||
      !is_usable(c, problem.c.extent(), alignment[2]) ||
      !is_usable(d, problem.d.extent(), alignment[3]) ||
      (problem.has_aux() && !is_usable(problem.operation.aux, problem.aux().extent(), 16)) ||
      ((problem.has_bias() || problem.has_bias_gradient()) &&
       !is_usable(problem.operation.bias, biases * size_of(problem.d.dtype),
                  algorithm.bias_alignment))) {
    return reject(kUnsupported, "a matrix is not in device memory, aligned as the plan was told");
  }
  if (problem.has_fp8()) {
    for (const void* operand : std::initializer_list<const void*>{
             a, b, c, d, problem.operation.a_scale, problem.operation.b_scale}) {
      if (operand == nullptr || is_usable(operand, sizeof(float), 16)) continue;
      return reject(kUnsupported, "FP8 needs matrices and scales on the device, aligned to 16");
    }
  }
  if (algorithm.given.workspace > workspace_bytes ||
      (workspace_bytes > 0 && !is_usable(workspace, workspace_bytes, 256))) {
    return reject(kInvalid, "the workspace is too small, or not aligned to 256 bytes");
  }
  if (d == a || d == b || (d == c && problem.c != problem.d)) {
    return reject(kInvalid, "D may overlap only C, and then with the same layout");
  }
  ++counters().launches;
  const Product product{problem,
                        algorithm,
                        *static_cast<const float*>(alpha),
                        *static_cast<const float*>(beta),
                        a,
                        b,
                        c,
                        d,
                        workspace};
  const cudaError_t status = run_or_count(
      stream, [&] { return product.job(); }, product, product.modelled_seconds());
  note_matmul(stream);
  return status == cudaSuccess ? kSuccess : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char* status_text(cublasStatus_t status) {
  return status == kUnsupported ? "not supported" : "an invalid value";
}

}  // namespace
}  // namespace cublas

Exports cublas_exports() {
  using namespace cublas;
  return {LOCKSTEP_EXPORT(cublasLtCreate, create<int>),
          LOCKSTEP_EXPORT(cublasLtDestroy, destroy<int>),
          LOCKSTEP_EXPORT(cublasLtGetStatusString, status_text),
          LOCKSTEP_EXPORT(cublasLtGetVersion, library_version),
          LOCKSTEP_EXPORT(cublasLtMatmul, matmul),
          LOCKSTEP_EXPORT(cublasLtMatmulAlgoCheck, check_algorithm),
          LOCKSTEP_EXPORT(cublasLtMatmulAlgoGetHeuristic, heuristic),
          LOCKSTEP_EXPORT(cublasLtMatmulDescCreate, create_operation),
          LOCKSTEP_EXPORT(cublasLtMatmulDescDestroy, destroy<Operation>),
          LOCKSTEP_EXPORT(cublasLtMatmulDescSetAttribute, set_operation),
          LOCKSTEP_EXPORT(cublasLtMatmulPreferenceCreate, create<Preference>),
          LOCKSTEP_EXPORT(cublasLtMatmulPreferenceDestroy, destroy<Preference>),
          LOCKSTEP_EXPORT(cublasLtMatmulPreferenceSetAttribute, set_preference),
          LOCKSTEP_EXPORT(cublasLtMatrixLayoutCreate, create_layout),
          LOCKSTEP_EXPORT(cublasLtMatrixLayoutDestroy, destroy<Layout>)};
}

}  // namespace lockstep::emulator
