#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/hub/file_tensors.h"
#include "model/hub/stored_values.h"
#include "model/weight_source.h"

// The 4-bit folders that transformers saves with bitsandbytes. A matrix is a tensor of codes, two
// to a byte, beside tensors that are named after it and describe them.
namespace lockstep {

struct FourBitMatrix {
  int64_t block_size = 0;
  std::vector<float> levels;
  StoredValues scales;

  // Double quantization stores each scale as a byte, in blocks of their own.
  struct Nested {
    int64_t block_size = 0;
    std::vector<float> levels;
    StoredValues scales;
    float offset = 0;
  };
  std::optional<Nested> nested;

  void read(const StoredValues& codes, int64_t first, std::span<float> values) const;
};

// Moves what describes each matrix out of `tensors` and into the matrix, which then has its own
// shape and reads as the values that it stands for. Refuses bytes that are no part of one.
void attach_four_bit_states(std::map<std::string, StoredValues>& tensors);

// Of a config.json's quantization_config.
bool is_four_bit_config(const nlohmann::json& quantization);
nlohmann::json nf4_config_json(DType compute_type);

// Whether the model folder has in NF4 just what model.quantize would, so that nothing is lost.
bool is_nf4_folder(const std::filesystem::path& folder);

// The tensors that hold one matrix in NF4, and their bytes, which follow each other in that order.
void list_nf4_tensors(const FileTensor& matrix, std::vector<Parameter>& tensors,
                      std::vector<DType>& dtypes, DType compute_type);
void append_nf4_tensors(File& file, const FileTensor& matrix, WeightSource& weights,
                        DType compute_type);

}  // namespace lockstep
