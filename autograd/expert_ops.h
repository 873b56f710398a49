#pragma once

#include <cstdint>

#include "autograd/expert_group.h"
#include "autograd/router_hook.h"
#include "autograd/tape.h"
#include "autograd/weight.h"

// The ops of a mixture of experts. Each token has a row for each of its top_k experts, and those
// rows lie sorted by expert. No token is dropped, and there is always room for all.
namespace lockstep {

struct Router {
  Weight weight;  // [experts, features]
  Routing rule;   // without the logits and the outputs
  int64_t top_k = 1;
  RouterHook* hook = nullptr;
  int64_t layer = 0;  // for the hook
};

// Where each token goes, as in Routing and ExpertSort.
struct Routes {
  Var weights;
  Tensor slots;
  Tensor offsets;
};

// The logits, the scores and the weights are fp32 in any precision.
Routes route(Tape& tape, const Var& x, const Router& router);

// From tokens to rows.
Var permute(Tape& tape, const Var& x, const Routes& routes);

// From rows to tokens: the weighted sum of each token's, plus `addend` if that has a value.
Var combine(Tape& tape, const Var& rows, const Routes& routes, const Var& addend = {});

// One matrix for each of this rank's experts, `step` elements apart.
struct ExpertMatrices {
  Weight all;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t step = 0;
};

// Each row times the transpose of its expert's matrix.
Var grouped_linear(Tape& tape, const Var& x, const ExpertMatrices& weights, const ExpertRows& rows);

// swiglu() of rows, which is always made again for the backward pass.
Var grouped_swiglu(Tape& tape, const Var& gate_up, const ExpertRows& rows);

// Adds scale * term to the columns of y from `first` on, in place.
Var grouped_add(Tape& tape, Var y, const Var& term, int64_t first, float scale,
                const ExpertRows& rows);

}  // namespace lockstep
