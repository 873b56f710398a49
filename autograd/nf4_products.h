#pragma once

#include <cstdint>

#include "autograd/tape.h"
#include "autograd/weight.h"

// Products with frozen weights that are held in 4 bits. Decoding multiplies by the codes
// themselves. Other passes expand a tile of the weights at a time and give it to the plain matmul.
namespace lockstep {

// Kernels::matmul with `b` in place of product.b. It neither transposes `a` nor accumulates.
void matmul_nf4(Tape& tape, const Matmul& product, const Nf4Matrix& b);

// The same for Kernels::grouped_matmul. Each group's matrix is contiguous.
void grouped_matmul_nf4(Tape& tape, const Matmul& product, const Nf4Matrix& b, const View& offsets,
                        int64_t step);

// The weight's value, which is expanded to `dtype` if it is quantized.
Tensor expanded(Tape& tape, const Weight& weight, DType dtype);

}  // namespace lockstep
