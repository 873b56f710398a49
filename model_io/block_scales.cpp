#include "model_io/block_scales.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "core/error.h"
#include "core/integers.h"
#include "model/config/json_object.h"

namespace lockstep {
namespace {

using BlockSize = std::array<int64_t, 2>;

// None stands for one scale for each matrix.
std::optional<BlockSize> block_size_in(const nlohmann::json& quantization,
                                       const std::filesystem::path& file) {
  const auto size = quantization.find("weight_block_size");
  if (size == quantization.end()) return BlockSize{128, 128};
  if (size->is_null()) return std::nullopt;
  const auto is_side = [](const nlohmann::json& side) {
    return side.is_number_unsigned() && side >= 1 && side <= 1 << 30;
  };
  if (!size->is_array() || size->size() != 2 || !std::all_of(size->begin(), size->end(), is_side)) {
    refuse("{}: weight_block_size is {:.200}, not two positive whole numbers", file.string(),
           size->dump());
  }
  return size->get<BlockSize>();
}

void attach(const std::string& name, StoredValues& weight, const StoredValues& scales,
            const std::optional<BlockSize>& size) {
  const std::vector<int64_t>& shape = weight.tensor.shape;
  if (shape.size() < 2 || std::ranges::count(shape, 0) > 0) {
    refuse("{}: {} is in FP8, but is no matrix", weight.file->path().string(), name);
  }
  const size_t last = shape.size() - 1;
  const auto [rows, cols] = size.value_or(BlockSize{shape[last - 1], shape[last]});
  std::vector<int64_t> grid = shape;
  grid[last - 1] = ceil_div(shape[last - 1], rows);
  grid[last] = ceil_div(shape[last], cols);
  // A matrix's only scale may have no axes of its own.
  const auto without_ones = [](std::vector<int64_t> extents) {
    std::erase(extents, 1);
    return extents;
  };
  const bool fits =
      size ? scales.tensor.shape == grid : without_ones(scales.tensor.shape) == without_ones(grid);
  if (!fits || !is_floating(scales.tensor.dtype)) {
    refuse("{}: the scales of {} are [{}] in {}, but blocks of {}x{} need [{}] in a wide type",
           scales.file->path().string(), name, fmt::join(scales.tensor.shape, ", "),
           name_of(scales.tensor.dtype), rows, cols, fmt::join(grid, ", "));
  }
  weight.blocks = {std::make_shared<StoredValues>(scales), rows, cols};
}

}  // namespace

void attach_block_scales(const std::filesystem::path& config_json,
                         std::map<std::string, StoredValues>& tensors) {
  const nlohmann::json config = read_json_object(config_json);
  const auto quantization = config.find("quantization_config");
  const bool declared = quantization != config.end() && quantization->contains("quant_method") &&
                        quantization->at("quant_method") == "fp8";
  for (auto& [name, weight] : tensors) {
    if (!is_fp8(weight.tensor.dtype)) continue;
    if (!declared) {
      refuse("{}: {} is in FP8, but {} has no quantization_config with the quant_method fp8",
             weight.file->path().string(), name, config_json.string());
    }
    // Despite its name, it is what the stored values are multiplied by.
    const auto scales = tensors.extract(name + "_scale_inv");
    if (scales.empty()) {
      refuse("{}: {} is in FP8, but {}_scale_inv is missing", weight.file->path().string(), name,
             name);
    }
    attach(name, weight, scales.mapped(), block_size_in(*quantization, config_json));
  }
  // They serve only an inference engine's own casts of the activations.
  std::erase_if(tensors, [declared](const auto& entry) {
    return declared &&
           (entry.first.ends_with("activation_scale") || entry.first.ends_with(".input_scale"));
  });
}

}  // namespace lockstep
