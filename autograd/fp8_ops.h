#pragma once

#include "autograd/fp8_projection.h"

// Ops whose products are in FP8. Their inputs and outputs are bf16, and the projections must
// outlive the backward pass.
namespace lockstep {

// x weight^T + bias
Var fp8_linear(Tape& tape, const Var& x, Fp8Projection& projection, const Weight& bias = {});

// fp8_linear(), swiglu() and fp8_linear(), without biases and with the same bits. SwiGLU's output
// and its input's gradient are made straight in FP8.
Var fp8_swiglu_mlp(Tape& tape, const Var& x, Fp8Projection& gate_up, Fp8Projection& down);

}  // namespace lockstep
