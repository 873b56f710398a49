#include "kernels/cuda/column_sums.h"
#include "kernels/cuda/general_norm.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/staging.h"
#include "kernels/cuda/threads.cuh"

// With n = (x - mean) * inverse_rms and dn = dy * weight: dx = inverse_rms * (dn - n * mean(dn *
// n)). kCentred is LayerNorm, which also takes mean(dn) from dn.
namespace lockstep::cuda {
namespace {

constexpr int kMostBackwardThreads = 512;
// These fix the order of the weight gradient's sum, so they are constants, not the card's SM count.
// The threads make a few waves on an A100 or H100.
constexpr int64_t kGridThreads = 1 << 18;
constexpr int64_t kFewestRows = 4;

template <typename T>
struct NormPacks {
  Pack<T> x;
  Pack<T> dy;
  Pack<T> addend;
};

template <typename T>
__device__ __forceinline__ NormPacks<T> load_packs(const RmsNormBackward& args, int64_t row,
                                                   int64_t col) {
  NormPacks<T> packs = {};
  packs.x = load_pack(row_of<T>(args.x, row), col, args.x.cols);
  packs.dy = load_pack(row_of<T>(args.dy, row), col, args.x.cols);
  if (args.dx_addend) packs.addend = load_pack(row_of<T>(args.dx_addend, row), col, args.x.cols);
  return packs;
}

// One pack of columns of a block's row of partial sums.
template <typename T>
struct WeightGradients {
  Floats<kPack<T>> weight;
  Floats<kPack<T>> bias;
};

// What all the packs of a row share.
template <bool kCentred>
struct NormRow {
  float inverse_rms;
  float mean;
  float weight_offset;
  float projection = 0;  // mean(dn * n), once reduce() has run
  float mean_dn = 0;     // likewise

  __device__ __forceinline__ NormRow(const RmsNormBackward& args, int64_t row)
      : inverse_rms(args.inverse_rms.as<float>()[row]),
        mean(kCentred ? args.mean.as<float>()[row] : 0),
        weight_offset(args.weight_offset) {}

  __device__ __forceinline__ float centred(float x) const { return kCentred ? x - mean : x; }

  template <typename T>
  __device__ __forceinline__ void add(const NormPacks<T>& packs, const Pack<T>& packed_weight) {
    const auto x = unpack(packs.x);
    const auto dy = unpack(packs.dy);
    const auto weight = unpack(packed_weight);
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) {
      projection = fmaf(dy[i] * (kCentred ? weight[i] : weight[i] + weight_offset), centred(x[i]),
                        projection);
      if (kCentred) mean_dn += dy[i] * weight[i];
    }
  }

  __device__ __forceinline__ void reduce(float (&slots)[2][kWarp], float cols) {
    projection = sum_block(projection, slots[0]) * inverse_rms / cols;
    if (kCentred) mean_dn = sum_block(mean_dn, slots[1]) / cols;
  }

  // Returns dx, and adds to `sums`.
  template <typename T>
  __device__ __forceinline__ Floats<kPack<T>> differentiate(const NormPacks<T>& packs,
                                                            const Pack<T>& packed_weight,
                                                            WeightGradients<T>& sums) const {
    const auto x = unpack(packs.x);
    const auto dy = unpack(packs.dy);
    const auto weight = unpack(packed_weight);
    auto dx = unpack(packs.addend);
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) {
      const float n = centred(x[i]) * inverse_rms;
      const float dn = kCentred ? dy[i] * weight[i] - mean_dn : dy[i] * (weight[i] + weight_offset);
      dx[i] = fmaf(inverse_rms, fmaf(-n, projection, dn), dx[i]);
      sums.weight[i] = fmaf(dy[i], n, sums.weight[i]);
      if (kCentred) sums.bias[i] += dy[i];
    }
    return dx;
  }
};

// A block takes a run of rows and leaves their weights' gradients in its row of the partials, which
// have no columns if they are unwanted. A thread's first pack of columns stays in registers and is
// fetched a row ahead; only very wide rows have more.
template <typename T, bool kCentred>
__global__ void __launch_bounds__(kMostBackwardThreads)
    norm_backward_kernel(const RmsNormBackward args, int64_t block_rows, const View weight_partials,
                         const View bias_partials) {
  // Rows alternate between two sets, so that no barrier has to guard their reuse.
  __shared__ float slots[2][2][kWarp];
  const int64_t cols = args.x.cols;
  const int first = thread_in_block() * kPack<T>;
  const int step = block_threads() * kPack<T>;
  const int64_t begin = blockIdx.x * block_rows;
  const int64_t end = std::min(begin + block_rows, args.x.rows);
  const auto load_partial = [&](const View& partials, int64_t col) {
    return unpack(
        load_pack<float, kPack<T>>(row_of<float>(partials, blockIdx.x), col, partials.cols));
  };
  const auto store_sums = [&](int64_t col, const WeightGradients<T>& sums) {
    store_floats(row_of<float>(weight_partials, blockIdx.x), col, weight_partials.cols,
                 sums.weight);
    if (!kCentred) return;
    store_floats(row_of<float>(bias_partials, blockIdx.x), col, bias_partials.cols, sums.bias);
  };
  const T* weight = args.weight.as<T>();
  const Pack<T> held_weight = load_pack(weight, first, cols);
  WeightGradients<T> held_sums = {};

  NormPacks<T> next = load_packs<T>(args, begin, first);
  NormRow<kCentred> next_row(args, begin);
  for (int64_t row = begin; row < end; ++row) {
    const NormPacks<T> held = next;
    NormRow<kCentred> whole = next_row;
    if (row + 1 < end) {
      next = load_packs<T>(args, row + 1, first);
      next_row = {args, row + 1};
    }
    whole.add(held, held_weight);
    for (int64_t col = first + step; col < cols; col += step) {
      whole.add(load_packs<T>(args, row, col), load_pack(weight, col, cols));
    }
    whole.reduce(slots[row % 2], static_cast<float>(cols));

    T* dx = row_of<T>(args.dx, row);
    store_floats(dx, first, cols, whole.differentiate(held, held_weight, held_sums));
    for (int64_t col = first + step; col < cols; col += step) {
      WeightGradients<T> sums = {};
      if (row > begin) sums.weight = load_partial(weight_partials, col);
      if (row > begin && kCentred) sums.bias = load_partial(bias_partials, col);
      store_floats(
          dx, col, cols,
          whole.differentiate(load_packs<T>(args, row, col), load_pack(weight, col, cols), sums));
      store_sums(col, sums);
    }
  }
  store_sums(first, held_sums);
}

// For rows of one head. Only LayerNorm may want `dbias`.
void whole_row_backward(const LaunchContext& context, const RmsNormBackward& args,
                        ColumnSum dbias) {
  with_element_type(args.x.dtype, [&]<typename T>(T) {
    const int64_t cols = args.x.cols;
    const int threads = threads_for(ceil_div(cols, kPack<T>), kMostBackwardThreads);
    const int64_t block_rows = std::max(kFewestRows, ceil_div(args.x.rows, kGridThreads / threads));
    const int64_t blocks = ceil_div(args.x.rows, block_rows);
    ScratchParts parts;
    const int64_t bytes = blocks * cols * size_of(DType::fp32);
    const int64_t for_weight = parts.add(bytes);
    const int64_t for_bias = parts.add(dbias.total ? bytes : 0);
    auto* scratch = static_cast<char*>(context.scratch(parts.bytes()));
    ColumnSum dweight{args.dweight, args.dweight_write};
    if (dweight.total) dweight.partials = {scratch + for_weight, DType::fp32, blocks, cols, cols};
    if (dbias.total) dbias.partials = {scratch + for_bias, DType::fp32, blocks, cols, cols};
    launch_blocks(context,
                  args.mean ? norm_backward_kernel<T, true> : norm_backward_kernel<T, false>,
                  blocks, threads, args, block_rows, dweight.partials, dbias.partials);
    add_partials(context, dweight, dbias);
  });
}

}  // namespace

void rms_norm_backward(const LaunchContext& context, const RmsNormBackward& args) {
  if (args.weight.cols != args.x.cols) return general_norm_backward(context, args);
  whole_row_backward(context, args, {});
}

void biased_norm_backward(const LaunchContext& context, const RmsNormBackward& args,
                          const View& dbias, Write write) {
  if (args.mean) return whole_row_backward(context, args, {dbias, write});
  bias_gradient(context, args.dy, dbias, write);
  rms_norm_backward(context, args);
}

}  // namespace lockstep::cuda
