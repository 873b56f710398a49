#pragma once

#include <cublasLt.h>

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "tests/emulator/tally.h"

// What a call of cuBLASLt's stand-in computes, and how long it is taken to last.
//
// By default the heuristic offers one algorithm, and no epilogue but the bias. With
// Settings::cublas it offers the four of Speed and every epilogue, and timing events follow a model
// of a card. "varied" does only that. The others add "slow_epilogues", "wrong_epilogues",
// "refuses_fast" when asked to run it, or make the whole card "slow".
namespace lockstep::emulator::cublas {

// Column-major.
struct Layout {
  DType dtype;
  size_t rows;
  size_t cols;
  size_t ld;

  size_t pitch() const { return ld * size_of(dtype); }
  int64_t bytes() const { return static_cast<int64_t>(rows * cols) * size_of(dtype); }
  size_t extent() const { return (cols - 1) * pitch() + rows * size_of(dtype); }
  bool operator==(const Layout&) const = default;
};

struct Operation {
  cublasOperation_t transa = CUBLAS_OP_N;
  cublasOperation_t transb = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  void* aux = nullptr;
  int64_t aux_ld = 0;
  const float* a_scale = nullptr;
  const float* b_scale = nullptr;
  int8_t fast_accumulation = 0;
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignment[4] = {256, 256, 256, 256};
};

// In the heuristic's order. The fast one takes only an even number of columns.
enum class Speed : uint8_t { ordinary, slow, fast, fastest_but_wrong };
constexpr int kSpeeds = 4;

// It counts on everything that the heuristic was promised, and uses every liberty it was given.
struct Algorithm {
  Preference given;
  uint32_t bias_alignment;
  cublasLtEpilogue_t epilogue;
  Speed speed;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

struct Problem {
  Operation operation;
  Layout a;
  Layout b;
  Layout c;
  Layout d;

  bool has_fp8() const { return is_fp8(a.dtype) || is_fp8(b.dtype); }
  bool has_bias() const { return (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  bool has_gelu() const { return (operation.epilogue & CUBLASLT_EPILOGUE_GELU) != 0; }
  bool has_gelu_gradient() const { return operation.epilogue == CUBLASLT_EPILOGUE_DGELU; }
  bool has_bias_gradient() const { return operation.epilogue == CUBLASLT_EPILOGUE_BGRADB; }
  bool has_aux() const { return has_gelu() || has_gelu_gradient(); }
  bool is_fused() const { return has_aux() || has_bias_gradient(); }
  Layout aux() const { return {d.dtype, d.rows, d.cols, static_cast<size_t>(operation.aux_ld)}; }
  bool a_transposed() const { return operation.transa != CUBLAS_OP_N; }
  bool b_transposed() const { return operation.transb != CUBLAS_OP_N; }
  size_t depth() const { return a_transposed() ? a.rows : a.cols; }
};

struct Product {
  Problem problem;
  Algorithm algorithm;
  float alpha;
  float beta;
  const void* a;
  const void* b;
  const void* c;
  void* d;
  void* workspace;

  Job job() const;
  double modelled_seconds() const;
  bool operator()() const;
};

}  // namespace lockstep::emulator::cublas
