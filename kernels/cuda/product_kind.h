#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/cublas_plans.h"
#include "kernels/tunable_kernels.h"

namespace lockstep::cuda {

enum class ProductRole : uint8_t { forward, input_gradient, weight_gradient };

// One of the three products of a weight [outputs, inputs], for which a choice can be made.
struct ProductKind {
  DType dtype = DType::bf16;  // of the weight
  ProductRole role = ProductRole::forward;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool has_bias = false;
  Epilogue epilogue = Epilogue::none;
  int64_t tokens = 0;  // last, so that kinds which differ only in it are neighbours in order

  // "bf16 forward + bias + gelu, 4096 tokens, 768 to 3072"
  std::string name() const;
  // Such a product, whose views have aligned rows and no memory.
  Matmul example() const;

  auto operator<=>(const ProductKind&) const = default;  // NOLINT(modernize-use-nullptr)
};

ProductKind kind_of(const MatmulProblem& problem);

// A product with an epilogue comes after the same product without it.
std::vector<ProductKind> products_of(const ProjectionShape& projection, DType dtype,
                                     int64_t tokens);

}  // namespace lockstep::cuda
