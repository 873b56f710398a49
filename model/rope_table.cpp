#include "model/rope_table.h"

#include <cmath>
#include <vector>

namespace lockstep {

Tensor make_rope_table(const ModelShape& shape, int64_t positions, Backend& backend) {
  const int64_t size = shape.head_dim;
  std::vector<float> values(positions * size);
  for (int64_t pair = 0; pair < size / 2; ++pair) {
    // In fp32, as in transformers: imported models were trained on these rounded angles.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(size);
    const float frequency = 1 / std::pow(static_cast<float>(shape.rope_theta), exponent);
    for (int64_t position = 0; position < positions; ++position) {
      const float angle = frequency * static_cast<float>(position);
      values[position * size + pair] = std::cos(angle);
      values[position * size + size / 2 + pair] = std::sin(angle);
    }
  }
  Tensor table = backend.allocator().empty(DType::fp32, positions, size);
  upload_now(backend.device(), values.data(), table);
  return table;
}

}  // namespace lockstep
