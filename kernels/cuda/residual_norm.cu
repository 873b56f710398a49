#include "core/random.h"
#include "kernels/cuda/general_norm.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kMostThreads = 512;
// Packs that a thread keeps in registers between its passes. It reads any others again.
constexpr int kHeld = 2;

template <typename T>
struct ResidualPacks {
  Pack<T> stream;
  Pack<T> branch;
  Pack<T> bias;
};

// One row of a residual sum. Without a `sum` to fill, the row is the branch itself.
template <typename T>
struct ResidualRow {
  const Residual& terms;
  const View& sum;
  int64_t row;
  uint64_t dropout_key;

  __device__ __forceinline__ ResidualPacks<T> load(int64_t col) const {
    const int64_t cols = terms.branch.cols;
    ResidualPacks<T> packs = {};
    packs.branch = load_pack(row_of<T>(terms.branch, row), col, cols);
    if (terms.stream) packs.stream = load_pack(row_of<T>(terms.stream, row), col, cols);
    if (terms.bias) packs.bias = load_pack(terms.bias.as<T>(), col, cols);
    return packs;
  }

  __device__ __forceinline__ Pack<T> combine(const ResidualPacks<T>& packs, int64_t col) const {
    if (!sum || col >= sum.cols) return packs.branch;
    auto values = unpack(packs.branch);
    if (terms.bias) add_pack(values, packs.bias);
    if (terms.dropout.threshold != 0) drop(values, col);
    if (terms.stream) add_pack(values, packs.stream);
    const Pack<T> rounded = pack<T>(values);
    store_pack(row_of<T>(sum, row), col, sum.cols, rounded);
    return rounded;
  }

  __device__ __forceinline__ void drop(Floats<kPack<T>>& values, int64_t col) const {
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) {
      const uint32_t bits = column_bits(dropout_key, static_cast<uint32_t>(col + i));
      values[i] =
          bits < terms.dropout.threshold ? 0 : __fmul_rn(values[i], terms.dropout.keep_scale);
    }
  }
};

// A thread's share of the sums over a row. kCentred is LayerNorm.
template <typename T, bool kCentred>
struct RowMoments {
  int64_t cols;
  float total = 0;
  float mean = 0;
  float squares = 0;

  // Elements past the end stay 0.
  __device__ __forceinline__ Floats<kPack<T>> centred(const Pack<T>& packed, int64_t col) const {
    auto values = unpack(packed);
    if constexpr (kCentred) {
#pragma unroll
      for (int i = 0; i < kPack<T>; ++i) values[i] = col + i < cols ? values[i] - mean : 0;
    }
    return values;
  }

  __device__ __forceinline__ void add_squares(const Pack<T>& packed, int64_t col) {
#pragma unroll
    for (const float value : centred(packed, col).values) squares = fmaf(value, value, squares);
  }

  // LayerNorm's squares have to wait for its mean.
  __device__ __forceinline__ void take(const Pack<T>& packed, int64_t col) {
    if constexpr (kCentred) {
#pragma unroll
      for (const float value : unpack(packed).values) total += value;
    } else {
      add_squares(packed, col);
    }
  }

  __device__ __forceinline__ void store(const RmsNorm& norm, int64_t row, const Pack<T>& x,
                                        int64_t col, float inverse_rms) const {
    const auto weight = unpack(load_pack(norm.weight.as<T>(), col, cols));
    auto values = centred(x, col);
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i)
      values[i] = values[i] * inverse_rms * (kCentred ? weight[i] : weight[i] + norm.weight_offset);
    if (kCentred && norm.bias) add_pack(values, load_pack(norm.bias.as<T>(), col, cols));
    store_floats(row_of<T>(norm.y, row), col, cols, values);
  }
};

// A block a row. Either half may be left out, so the fused call has the bits of the two apart.
template <typename T, bool kCentred>
__global__ void __launch_bounds__(kMostThreads, kCentred ? 1 : 2)
    residual_norm_kernel(const Residual terms, const View sum, const RmsNorm norm) {
  __shared__ float slots[2][kWarp];
  const int64_t row = blockIdx.x;
  const int64_t cols = terms.branch.cols;
  const int64_t first = int64_t{threadIdx.x} * kPack<T>;
  const int64_t step = int64_t{blockDim.x} * kPack<T>;
  const Dropout& dropout = terms.dropout;
  const ResidualRow<T> source = {
      terms, sum, row,
      dropout.threshold == 0 ? 0 : random_bits(dropout.key, dropout.tokens.as<int32_t>()[row])};

  ResidualPacks<T> loaded[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) loaded[i] = source.load(first + i * step);
  Pack<T> held[kHeld];
  RowMoments<T, kCentred> moments = {cols};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    held[i] = source.combine(loaded[i], first + i * step);
    moments.take(held[i], first + i * step);
  }
  for (int64_t col = first + kHeld * step; col < cols; col += step) {
    moments.take(source.combine(source.load(col), col), col);
  }
  if (!norm.y) return;

  const T* x = sum ? row_of<T>(sum, row) : row_of<T>(terms.branch, row);
  const auto for_each_pack = [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) visit(held[i], first + i * step);
    for (int64_t col = first + kHeld * step; col < cols; col += step) {
      visit(load_pack(x, col, cols), col);
    }
  };
  if constexpr (kCentred) {
    moments.mean = sum_block(moments.total, slots[0]) / static_cast<float>(cols);
    if (threadIdx.x == 0) norm.mean.as<float>()[row] = moments.mean;
    for_each_pack([&](const Pack<T>& packed, int64_t col) { moments.add_squares(packed, col); });
  }
  const float mean_square = sum_block(moments.squares, slots[1]) / static_cast<float>(cols);
  const float inverse_rms = 1 / sqrtf(mean_square + norm.epsilon);
  if (threadIdx.x == 0) norm.inverse_rms.as<float>()[row] = inverse_rms;
  for_each_pack([&](const Pack<T>& packed, int64_t col) {
    moments.store(norm, row, packed, col, inverse_rms);
  });
}

}  // namespace

void residual_rms_norm(const LaunchContext& context, const Residual& terms, const View& sum,
                       const RmsNorm& norm) {
  if (norm.y && ((norm.bias && !norm.mean) || norm.weight.cols != norm.y.cols)) {
    if (sum) residual(context, terms, sum);
    return general_norm_forward(context, sum ? sum : terms.branch, norm);
  }
  with_element_type(terms.branch.dtype, [&]<typename T>(T) {
    const int threads = threads_for(ceil_div(terms.branch.cols, kHeld * kPack<T>), kMostThreads);
    launch_blocks(context,
                  norm.mean ? residual_norm_kernel<T, true> : residual_norm_kernel<T, false>,
                  terms.branch.rows, threads, terms, sum, norm);
  });
}

void residual(const LaunchContext& context, const Residual& terms, const View& sum) {
  residual_rms_norm(context, terms, sum, {});
}

void rms_norm_forward(const LaunchContext& context, const View& x, const RmsNorm& norm) {
  residual_rms_norm(context, {.branch = x}, {}, norm);
}

}  // namespace lockstep::cuda
