#include "selfcheck/tensors.h"

#include <cstddef>

#include "core/error.h"
#include "core/half.h"
#include "core/random.h"

namespace lockstep {

std::vector<float> random_floats(uint64_t key, int64_t count, float deviation) {
  std::vector<float> values(count);
  fill_normal(key, 0, deviation, values);
  return values;
}

Tensor make_tensor(Backend& backend, DType dtype, int64_t rows, int64_t cols,
                   std::span<const float> values) {
  require(std::ssize(values) == rows * cols, "{} values cannot fill {}x{}", values.size(), rows,
          cols);
  Tensor tensor = backend.allocator().empty(dtype, rows, cols);
  std::vector<std::byte> stored(tensor.bytes());
  encode(values, dtype, stored.data());
  upload_now(backend.device(), stored.data(), tensor);
  return tensor;
}

Tensor random_tensor(Backend& backend, DType dtype, int64_t rows, int64_t cols, uint64_t key,
                     float deviation) {
  return make_tensor(backend, dtype, rows, cols, random_floats(key, rows * cols, deviation));
}

Tensor make_ints(Backend& backend, std::span<const int32_t> values) {
  Tensor tensor = backend.allocator().empty(DType::int32, 1, std::ssize(values));
  upload_now(backend.device(), values.data(), tensor);
  return tensor;
}

Tensor make_longs(Backend& backend, std::span<const int64_t> values) {
  Tensor tensor = backend.allocator().empty(DType::int64, 1, std::ssize(values));
  upload_now(backend.device(), values.data(), tensor);
  return tensor;
}

std::vector<float> read_floats(Backend& backend, const View& view) {
  std::vector<float> values(view.size());
  if (values.empty()) return values;
  const int64_t extent = (view.rows - 1) * view.stride + view.cols;
  const View whole{view.data, view.dtype, 1, extent, extent, view.place};
  std::vector<std::byte> stored(whole.bytes());
  download_now(backend.device(), whole, stored.data());
  for (int64_t row = 0; row < view.rows; ++row) {
    decode(&stored[row * view.stride * size_of(view.dtype)], view.dtype,
           std::span(values).subspan(row * view.cols, view.cols));
  }
  return values;
}

}  // namespace lockstep
