// Stands in for CUTLASS's grouped GEMM, and holds the table to what kernels/cuda/cutlass.h asks.
#include "kernels/cuda/cutlass.h"

#include <cstring>

#include "kernels/cuda/check.h"
#include "tests/emulator/control.h"
#include "tests/emulator/cublas_product.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"

namespace lockstep::emulator {
namespace {

// A row-major matrix is its transpose to cuBLASLt, whose stand-in does the arithmetic.
cublas::Layout group_layout(const cuda::GroupTable::Operand& operand, int group, DType dtype,
                            size_t rows, size_t cols, bool transposed) {
  const cublas::Layout layout{dtype, transposed ? rows : cols, transposed ? cols : rows,
                              static_cast<size_t>(operand.strides[group])};
  const void* address = operand.addresses[group];
  if (kind_of(address, layout.extent()) != Memory::device || !is_aligned(address, 16) ||
      layout.pitch() % 16 != 0 || layout.rows * size_of(dtype) % 16 != 0) {
    fault("CUTLASS needs matrices in device memory, with rows aligned to 16 bytes");
  }
  return layout;
}

void multiply_group(const Matmul& form, const cuda::GroupTable& table, int group) {
  const auto [rows, cols, depth] = table.shapes[group];
  if (rows == 0) return;
  if (depth == 0) fault("CUTLASS cannot multiply over a depth of 0");
  const auto& [a, b, out] = table.operands;
  const cublas::Layout sums =
      group_layout(out, group, form.transpose_a ? DType::fp32 : DType::bf16, rows, cols, false);
  const cublas::Problem problem{
      {form.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N, form.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N},
      group_layout(b, group, DType::bf16, depth, cols, form.transpose_b),
      group_layout(a, group, DType::bf16, rows, depth, form.transpose_a),
      sums,
      sums};
  cublas::Product{
      .problem = problem,
      .algorithm = {.given = {.reduction_schemes = 0}, .epilogue = CUBLASLT_EPILOGUE_DEFAULT},
      .alpha = 1,
      .beta = form.write == Write::accumulate ? 1.0F : 0.0F,
      .a = b.addresses[group],
      .b = a.addresses[group],
      .c = out.addresses[group],
      .d = out.addresses[group]}();
}

}  // namespace
}  // namespace lockstep::emulator

namespace lockstep::cuda {

bool has_cutlass() { return true; }

void cutlass_grouped_matmul(cudaStream_t stream, const Matmul& form, const GroupTable& table,
                            void* workspace) {
  using namespace emulator;
  if (settings().capability != kCutlassCapability) fault("CUTLASS was compiled for Hopper alone");
  ++counters().launches;
  const auto work = [=] {
    std::memset(workspace, kPoison, kCutlassWorkspaceBytes);
    for (int group = 0; group < table.groups; ++group) multiply_group(form, table, group);
    return true;
  };
  const auto job = [] { return Job{"kernel", "CUTLASS grouped GEMM"}; };
  check(run_or_count(stream, job, work), "launch a grouped matmul");
}

}  // namespace lockstep::cuda
