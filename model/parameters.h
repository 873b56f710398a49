#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/options.h"
#include "parallel/parameter.h"

// Every family's parameters carry the Hugging Face Llama names, and its matrices are [out, in].
namespace lockstep {

// The embedding, each block, then the final norm with the head if it is untied. Allocates nothing.
std::vector<FlatParameter> parameter_groups(const ModelShape& shape, TensorPart part = {});

// The same. With LoRA they are frozen, and are followed by a group for each of them that has
// something trained: adapters, copies of the modules to save, or tokens' rows.
std::vector<FlatParameter> parameter_groups(const ModelOptions& options, TensorPart part = {});

bool is_lora_group_of(const FlatParameter& group, const FlatParameter& frozen);

// Without adapters.
int64_t parameter_count(const ModelShape& shape);
int64_t trained_parameter_count(const ModelOptions& options);

}  // namespace lockstep
