#pragma once

#include <string>
#include <vector>

#include "autograd/ops.h"
#include "model/options.h"
#include "parallel/zero/sharded_state.h"

// From a group's parameters, by the ends of their names, to the handles that ops take.
namespace lockstep {

// Where one part of the model has its parameters.
struct WeightGroups {
  ShardedParameter& own;
  // What LoRA trains beside them, if anything. A copy there takes the place of the original.
  ShardedParameter* lora = nullptr;
};

// Null if the group lacks it.
const Parameter* find_parameter(const ShardedParameter& group, const std::string& ending);

// Neighbouring parameters as one weight: matrices stacked, vectors end to end. None if the groups
// lack them.
Weight find_weight(const WeightGroups& groups, const std::vector<std::string>& modules,
                   const std::string& kind = ".weight");

Norm find_norm(const WeightGroups& groups, const std::string& module, const ModelShape& shape);

// The embedding or the head, with the rows of lora.trainable_token_indices laid over it.
Weight find_table(const WeightGroups& groups, const std::string& module, const LoraOptions& lora);

}  // namespace lockstep
