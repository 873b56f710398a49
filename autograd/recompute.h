#pragma once

#include <functional>

#include "autograd/tape.h"

namespace lockstep {

// Keeps only the function's input, and runs the function again in the backward pass.
Function recomputed(Function function);

// The same for one call whose input is kept elsewhere, and fetched by `input`.
Var recomputed_from(Tape& tape, const Function& function, const Var& x, Saved input);

// Keeps what matmuls and attention make; norms and gated activations are run again.
Function selectively_recomputed(Function function);

// Runs a function that treats each token by itself on TapeContext::chunk_tokens at a time, and
// recomputes each chunk for its backward pass. Its output has the shape of its input. Unless
// `needs_output`, that is zeros, and only the backward pass runs the function.
Var in_chunks(Tape& tape, const Function& function, const Var& x, bool needs_output);

}  // namespace lockstep
