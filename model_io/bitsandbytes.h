#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "model/weight_source.h"
#include "model_io/file_tensors.h"
#include "model_io/stored_values.h"

// The 4-bit folders that transformers saves with bitsandbytes. A matrix is a tensor of codes, two
// to a byte, beside tensors that are named after it and describe them.
namespace lockstep {

// Moves what describes each matrix out of `tensors` and into the matrix, which then has its own
// shape and reads as the values that it stands for. Refuses bytes that are no part of one.
void attach_four_bit_states(std::map<std::string, StoredValues>& tensors);

// These three are about a config.json's quantization_config. A type has PyTorch's name.
bool is_four_bit_config(const nlohmann::json& quantization);
nlohmann::json nf4_config_json(std::string_view compute_type);

// Whether it has in NF4 just what model.quantize would, so that nothing is lost.
bool is_nf4_config(const nlohmann::json& config);

// The tensors that hold one matrix in NF4, and their bytes, which follow each other in that order.
void list_nf4_tensors(const FileTensor& matrix, std::vector<Parameter>& tensors,
                      std::vector<DType>& dtypes, std::string_view compute_type);
void append_nf4_tensors(File& file, const FileTensor& matrix, WeightSource& weights,
                        std::string_view compute_type);

}  // namespace lockstep
