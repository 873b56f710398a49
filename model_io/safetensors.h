#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/file.h"
#include "parallel/parameter.h"

// The safetensors format: a 64-bit length, that many bytes of JSON, then the tensors back to back.
namespace lockstep {

struct StoredTensor {
  DType dtype = DType::fp32;
  std::vector<int64_t> shape;
  int64_t start = 0;  // in bytes from the start of the file
};

struct SafetensorsHeader {
  std::map<std::string, StoredTensor> tensors;
  bool written_by_lockstep = false;
};

// Whether old versions of transformers saved under this name a table that is no weight: RoPE's
// frequencies, or GPT-2's causal mask.
bool is_derived_table(std::string_view name);

// Refuses a header that does not account for every byte of the file exactly once.
SafetensorsHeader read_safetensors_header(const File& file);

// All that goes before the values of `parameters`, which follow in the order given.
std::string safetensors_header(std::span<const Parameter> parameters,
                               std::span<const DType> dtypes);

// Each tensor's name, and the name of the file in the same folder that holds it.
using WeightMap = std::map<std::string, std::string>;

WeightMap read_weights_index(const std::filesystem::path& file);
std::string weights_index_text(const WeightMap& weight_map, int64_t total_bytes);

}  // namespace lockstep
