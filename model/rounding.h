#pragma once

#include <set>
#include <string>

#include "core/dtype.h"
#include "model/options.h"
#include "model/weight_source.h"

// What a model loses by being held in 16 bits.
namespace lockstep {

// Whether, in each of the blocks' matrices, the error of rounding to `dtype` is small beside the
// change since `start`. It goes by a sample of each.
bool rounding_keeps_update(const ModelShape& shape, WeightSource& weights, WeightSource& start,
                           DType dtype);

// bf16 if that holds every weight exactly but the named ones, or else fp32.
DType lossless_type(const ModelShape& shape, WeightSource& weights,
                    const std::set<std::string>& left_out = {});

}  // namespace lockstep
