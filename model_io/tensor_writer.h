#pragma once

#include <filesystem>
#include <set>
#include <span>
#include <string>

#include "core/dtype.h"
#include "model/weight_source.h"
#include "model_io/file_tensors.h"

namespace lockstep {

// Writes and syncs one safetensors file through a small buffer. Only a transposed tensor is held
// whole. The parameters `in_nf4` are written as bitsandbytes writes them.
void write_tensor_file(const std::filesystem::path& path, std::span<const FileTensor> tensors,
                       WeightSource& weights, DType dtype,
                       const std::set<std::string>& in_nf4 = {});

}  // namespace lockstep
