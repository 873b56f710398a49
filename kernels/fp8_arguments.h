#pragma once

#include <cstdint>

#include "core/view.h"

namespace lockstep {

// cuBLASLt takes FP8 rows only in multiples of this many elements.
constexpr int64_t kFp8Multiple = 16;

// Which values are cast. The last two are never stored in bf16, but are rounded to it all the same.
enum class Fp8Source : uint8_t {
  plain,           // x itself
  swiglu,          // swiglu_forward() of x, to e4m3
  swiglu_gradient  // swiglu_backward() of x and dy, to e5m2
};

// Finds a bf16 matrix's scale, fp8_scale() of its largest magnitude (kernels/fp8_scale.h), and
// stores its values divided by that scale. Widths are multiples of kFp8Multiple, and the outputs
// are aligned to 16 bytes.
struct Fp8Cast {
  Fp8Source source = Fp8Source::plain;
  View x;
  View dy;
  DType format = DType::e4m3;
  View values;      // optional [rows, cols]
  View transposed;  // optional [cols, rows rounded up to kFp8Multiple], padded with zeros
  View scale;       // fp32 [1, 1]
  // Optional fp32 [1, 1], which is replaced by the scale. If it was right, a GPU reads x once
  // instead of twice. No result depends on it.
  View guess;
  // Optional fp32 [1, n]: the scales of a split matrix's other parts. The largest of all is taken.
  View other_scales;

  constexpr int64_t cols() const { return source == Fp8Source::swiglu ? x.cols / 2 : x.cols; }
};

}  // namespace lockstep
