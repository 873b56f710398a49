#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "autograd/fp8_projection.h"
#include "config/train_options.h"
#include "parallel/mesh.h"

namespace lockstep {

// None unless train.precision is fp8.
std::unique_ptr<Fp8Context> make_fp8_context(const TrainOptions& train, int64_t zero_stage,
                                             Mesh& mesh, Device& device);

// What a micro-batch's count of tokens is padded to a multiple of.
int64_t token_multiple(const TrainOptions& train, int64_t tensor_ranks);

// Says how many of the blocks' matrices are multiplied in FP8, and why the others are not.
std::string fp8_coverage(const ModelOptions& model, int tensor_ranks);

}  // namespace lockstep
