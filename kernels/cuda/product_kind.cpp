#include "kernels/cuda/product_kind.h"

#include <fmt/format.h>

#include "core/integers.h"

namespace lockstep::cuda {
namespace {

View unplaced_matrix(DType type, int64_t rows, int64_t cols) {
  return {nullptr, type, rows, cols, round_up(cols, 8)};
}

// In FP8 every product is a b^T, of transposed copies where need be.
Matmul fp8_example(const ProductKind& kind) {
  const auto product = [](DType format, int64_t rows, int64_t cols, int64_t depth, DType result) {
    return Matmul{.a = unplaced_matrix(format, rows, depth),
                  .b = unplaced_matrix(DType::e4m3, cols, depth),
                  .transpose_b = true,
                  .out = unplaced_matrix(result, rows, cols),
                  .write = result == DType::fp32 ? Write::accumulate : Write::overwrite};
  };
  if (kind.role == ProductRole::input_gradient) {
    return product(DType::e5m2, kind.tokens, kind.inputs, kind.outputs, DType::bf16);
  }
  if (kind.role == ProductRole::weight_gradient) {
    return product(DType::e5m2, kind.outputs, kind.inputs, kind.tokens, DType::fp32);
  }
  Matmul forward = product(DType::e4m3, kind.tokens, kind.outputs, kind.inputs, DType::bf16);
  if (kind.has_bias) forward.bias = unplaced_matrix(DType::bf16, 1, kind.outputs);
  return forward;
}

ProductRole role_of(const MatmulProblem& problem) {
  if (problem.a.dtype == DType::e5m2) {
    return problem.out.dtype == DType::fp32 ? ProductRole::weight_gradient
                                            : ProductRole::input_gradient;
  }
  if (problem.transpose_b) return ProductRole::forward;
  return problem.transpose_a ? ProductRole::weight_gradient : ProductRole::input_gradient;
}

}  // namespace

std::string ProductKind::name() const {
  constexpr const char* kRoles[] = {"forward", "input gradient", "weight gradient"};
  constexpr const char* kEpilogues[] = {"", " + gelu", " + gelu gradient", " + bias gradient"};
  return fmt::format("{} {}{}{}, {} tokens, {} to {}", name_of(dtype),
                     kRoles[static_cast<int>(role)], has_bias ? " + bias" : "",
                     kEpilogues[static_cast<int>(epilogue)], tokens, inputs, outputs);
}

Matmul ProductKind::example() const {
  if (is_fp8(dtype)) return fp8_example(*this);
  const View x = unplaced_matrix(dtype, tokens, inputs);
  const View y = unplaced_matrix(dtype, tokens, outputs);
  const View weight = unplaced_matrix(dtype, outputs, inputs);
  if (role == ProductRole::input_gradient) return {.a = y, .b = weight, .out = x};
  if (role == ProductRole::forward) {
    const View bias = has_bias ? unplaced_matrix(dtype, 1, outputs) : View{};
    return {.a = x, .b = weight, .transpose_b = true, .out = y, .bias = bias};
  }
  return {.a = y,
          .transpose_a = true,
          .b = x,
          .out = unplaced_matrix(DType::fp32, outputs, inputs),
          .write = Write::accumulate};
}

ProductKind kind_of(const MatmulProblem& problem) {
  const ProductRole role = role_of(problem);
  const bool forward = role == ProductRole::forward;
  const bool over_tokens = role == ProductRole::weight_gradient;
  const int64_t depth = problem.transpose_a ? problem.a.rows : problem.a.cols;
  return {.dtype = problem.b.dtype,
          .role = role,
          .inputs = forward ? problem.a.cols : problem.out.cols,
          .outputs = forward       ? problem.out.cols
                     : over_tokens ? problem.out.rows
                                   : depth,
          .has_bias = problem.has_bias,
          .epilogue = problem.epilogue,
          .tokens = over_tokens ? depth : problem.out.rows};
}

std::vector<ProductKind> products_of(const ProjectionShape& projection, DType dtype,
                                     int64_t tokens) {
  if (projection.fp8) dtype = DType::e4m3;
  std::vector<ProductKind> kinds;
  const auto add = [&](ProductRole role, bool has_bias, Epilogue epilogue, bool fusable) {
    ProductKind kind{dtype, role, projection.inputs, projection.outputs, has_bias, {}, tokens};
    kinds.push_back(kind);
    kind.epilogue = epilogue;
    if (fusable && !projection.fp8) kinds.push_back(kind);
  };
  add(ProductRole::forward, projection.biased, Epilogue::gelu, projection.gelu_after);
  if (projection.backward) {
    add(ProductRole::input_gradient, false, Epilogue::gelu_gradient, projection.gelu_before);
  }
  if (projection.trained) {
    add(ProductRole::weight_gradient, false, Epilogue::bias_gradient, projection.biased);
  }
  return kinds;
}

}  // namespace lockstep::cuda
