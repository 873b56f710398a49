#pragma once

#include "autograd/tape.h"

namespace lockstep {

// Keeps only the function's input, and runs the function again in the backward pass.
Function recomputed(Function function);

// Keeps what matmuls and attention make; norms and gated activations are run again.
Function selectively_recomputed(Function function);

}  // namespace lockstep
