#include "model_io/stored_values.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "core/error.h"
#include "core/half.h"
#include "core/integers.h"

namespace lockstep {
namespace {

void apply_block_scales(const StoredValues& stored, int64_t first, std::span<float> values) {
  const StoredValues::Blocks& blocks = stored.blocks;
  if (!blocks.scales) refuse("{} has FP8 values without scales", stored.file->path().string());
  const int64_t cols = stored.tensor.shape.back();
  const int64_t rows = stored.tensor.shape[stored.tensor.shape.size() - 2];
  std::vector<float> scales(ceil_div(cols, blocks.cols));
  int64_t loaded = -1;
  for (int64_t done = 0; done < std::ssize(values);) {
    const int64_t row = (first + done) / cols;
    const int64_t col = (first + done) % cols;
    const int64_t band = row / rows * ceil_div(rows, blocks.rows) + row % rows / blocks.rows;
    if (band != loaded) blocks.scales->read(band * std::ssize(scales), scales);
    loaded = band;
    const int64_t count =
        std::min({blocks.cols - col % blocks.cols, cols - col, std::ssize(values) - done});
    for (float& value : values.subspan(done, count)) value *= scales[col / blocks.cols];
    done += count;
  }
}

}  // namespace

void StoredValues::read(int64_t first, std::span<float> values) const {
  if (four_bit) return four_bit(first, values);
  if (tensor.dtype == DType::byte)
    refuse("{} has U8 values where numbers are needed", file->path().string());
  const int64_t width = size_of(tensor.dtype);
  std::vector<std::byte> stored(values.size() * width);
  file->read_exactly(tensor.start + first * width, stored);
  decode(stored.data(), tensor.dtype, values);
  if (is_fp8(tensor.dtype)) apply_block_scales(*this, first, values);
}

// From each stored row, the part that the range's own rows cross.
void StoredValues::read(int64_t first, std::span<float> values, bool transposed) const {
  if (!transposed) return read(first, values);
  if (values.empty()) return;
  const int64_t inputs = tensor.shape.front();
  const int64_t outputs = tensor.shape.back();
  const int64_t first_output = first / inputs;
  std::vector<float> part((first + std::ssize(values) - 1) / inputs - first_output + 1);
  for (int64_t input = 0; input < inputs; ++input) {
    read(input * outputs + first_output, part);
    for (int64_t i = 0; i < std::ssize(part); ++i) {
      const int64_t place = (first_output + i) * inputs + input - first;
      if (place >= 0 && place < std::ssize(values)) values[place] = part[i];
    }
  }
}

}  // namespace lockstep
