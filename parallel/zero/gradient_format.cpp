#include "parallel/zero/gradient_format.h"

#include "core/integers.h"

namespace lockstep {

// In multiples of the flat parameter's buffer_size, so that flat parameters of like size reuse each
// other's.
Tensor GradientFormat::room_of(Compression compression, int64_t rows, int64_t cols) const {
  const bool blocks = compression == Compression::int8;
  const DType dtype = blocks                             ? DType::byte
                      : compression == Compression::bf16 ? DType::bf16
                                                         : DType::fp32;
  const auto width = [&](int64_t values) { return blocks ? int8_bytes(values) : values; };
  return backend_->allocator()
      .empty(dtype, ceil_div(rows * cols, flat_->shard_size), width(flat_->buffer_size))
      .flat_range(0, rows * width(cols))
      .reshaped(rows, width(cols));
}

Tensor GradientFormat::plain_room(int64_t rows, int64_t cols) const {
  return room_of(Compression::none, rows, cols);
}

Tensor GradientFormat::room(int64_t rows, int64_t cols) const {
  return room_of(compression_, rows, cols);
}

void GradientFormat::pack(const View& plain, const View& packed) const {
  if (packed.dtype == DType::byte) {
    backend_->kernels().pack_int8(plain, packed);
  } else {
    backend_->kernels().cast(plain, packed);
  }
}

Tensor GradientFormat::packed(const Tensor& plain) const {
  if (!packs()) return plain;
  Tensor rows = room(plain.rows, plain.cols);
  pack(plain, rows);
  return rows;
}

void GradientFormat::add(const View& rows, const View& sum, Write& write) const {
  if (rows.rows == 0) return;
  if (rows.dtype == DType::byte) {
    backend_->kernels().sum_int8_rows(rows, sum, write);
  } else {
    backend_->kernels().sum_rows(rows, sum, write);
  }
  write = Write::accumulate;
}

}  // namespace lockstep
