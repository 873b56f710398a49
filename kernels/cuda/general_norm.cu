#include "kernels/cuda/general_norm.h"

#include "kernels/cuda/any_type.cuh"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarpStep = kWarp * kAnyCount;
// These fix the order of the weight gradient's sum.
constexpr int64_t kMostShares = 1024;
constexpr int64_t kFewestHeads = 16;

// The heads of all rows are numbered one after another.
struct HeadPlace {
  int64_t row;
  int64_t first_col;
  int64_t size;

  __device__ __forceinline__ HeadPlace(int64_t index, int64_t cols, int64_t head_size)
      : row(index / (cols / head_size)),
        first_col(index % (cols / head_size) * head_size),
        size(head_size) {}

  __device__ __forceinline__ AnyRow in(const View& view) const {
    return any_row(view, row, first_col, size);
  }
};

// Elements past the end stay 0.
__device__ __forceinline__ AnyFloats load_centred(const AnyRow& x, int64_t col, float mean) {
  AnyFloats values = x.load(col);
#pragma unroll
  for (int i = 0; i < kAnyCount; ++i) values[i] = col + i < x.size ? values[i] - mean : 0;
  return values;
}

// A warp a head, which its later passes find in the cache.
__global__ void __launch_bounds__(kBlock) general_forward_kernel(const View x, const RmsNorm norm) {
  const int64_t index = thread_in_grid() / kWarp;
  const HeadPlace head(index, x.cols, norm.weight.cols);
  if (head.row >= x.rows) return;
  const AnyRow in = head.in(x);
  const int first = lane_in_warp() * kAnyCount;
  float mean = 0;
  if (norm.mean) {
    for (int64_t col = first; col < head.size; col += kWarpStep) {
#pragma unroll
      for (const float value : in.load(col).values) mean += value;
    }
    mean = sum_lanes(mean) / static_cast<float>(head.size);
  }
  float squares = 0;
  for (int64_t col = first; col < head.size; col += kWarpStep) {
#pragma unroll
    for (const float value : load_centred(in, col, mean).values) {
      squares = fmaf(value, value, squares);
    }
  }
  const float mean_square = sum_lanes(squares) / static_cast<float>(head.size);
  const float inverse_rms = 1 / sqrtf(mean_square + norm.epsilon);
  if (lane_in_warp() == 0) {
    norm.inverse_rms.as<float>()[index] = inverse_rms;
    if (norm.mean) norm.mean.as<float>()[index] = mean;
  }
  for (int64_t col = first; col < head.size; col += kWarpStep) {
    const AnyFloats weight = any_row(norm.weight, 0).load(col);
    const AnyFloats bias = any_row(norm.bias, 0).load(col);
    AnyFloats values = load_centred(in, col, mean);
#pragma unroll
    for (int i = 0; i < kAnyCount; ++i)
      values[i] = fmaf(values[i] * inverse_rms, weight[i] + norm.weight_offset, bias[i]);
    head.in(norm.y).store(col, values);
  }
}

// A pack of one head's normalised input, and of its output's gradient.
struct Normalised {
  AnyFloats n;
  AnyFloats dy;

  __device__ __forceinline__ Normalised(const RmsNormBackward& args, const HeadPlace& head,
                                        int64_t index, int64_t col)
      : n(load_centred(head.in(args.x), col, args.mean ? args.mean.as<float>()[index] : 0)),
        dy(head.in(args.dy).load(col)) {
#pragma unroll
    for (float& value : n.values) value *= args.inverse_rms.as<float>()[index];
  }
};

// A thread a pack of a row of `shares`, which is the weight gradient of `run` heads.
__global__ void __launch_bounds__(kBlock)
    weight_shares_kernel(const RmsNormBackward args, int64_t heads, int64_t run,
                         const View shares) {
  const auto [share, col] = place_of_pack<kAnyCount>(thread_in_grid(), shares.cols);
  if (share >= shares.rows) return;
  AnyFloats sum = {};
  for (int64_t index = share * run; index < min((share + 1) * run, heads); ++index) {
    const Normalised pack(args, {index, args.x.cols, shares.cols}, index, col);
#pragma unroll
    for (int i = 0; i < kAnyCount; ++i) sum[i] = fmaf(pack.dy[i], pack.n[i], sum[i]);
  }
  store_floats(row_of<float>(shares, share), col, shares.cols, sum);
}

// With dn = dy * weight: dx = inverse_rms * (dn - n * mean(dn * n)). LayerNorm also takes mean(dn)
// from dn. A warp a head.
__global__ void __launch_bounds__(kBlock) general_backward_kernel(const RmsNormBackward args) {
  const int64_t index = thread_in_grid() / kWarp;
  const HeadPlace head(index, args.x.cols, args.weight.cols);
  if (head.row >= args.x.rows) return;
  const int first = lane_in_warp() * kAnyCount;
  float products = 0;
  float total = 0;
  for (int64_t col = first; col < head.size; col += kWarpStep) {
    const Normalised pack(args, head, index, col);
    const AnyFloats weight = any_row(args.weight, 0).load(col);
#pragma unroll
    for (int i = 0; i < kAnyCount; ++i) {
      products = fmaf(pack.dy[i] * (weight[i] + args.weight_offset), pack.n[i], products);
      total = fmaf(pack.dy[i], weight[i], total);
    }
  }
  const float projection = sum_lanes(products) / static_cast<float>(head.size);
  const float mean_dn = args.mean ? sum_lanes(total) / static_cast<float>(head.size) : 0;
  const float inverse_rms = args.inverse_rms.as<float>()[index];
  for (int64_t col = first; col < head.size; col += kWarpStep) {
    const Normalised pack(args, head, index, col);
    const AnyFloats weight = any_row(args.weight, 0).load(col);
    AnyFloats dx = head.in(args.dx_addend).load(col);
#pragma unroll
    for (int i = 0; i < kAnyCount; ++i) {
      const float dn = fmaf(pack.dy[i], weight[i] + args.weight_offset, -mean_dn);
      dx[i] = fmaf(inverse_rms, fmaf(-pack.n[i], projection, dn), dx[i]);
    }
    head.in(args.dx).store(col, dx);
  }
}

}  // namespace

void general_norm_forward(const LaunchContext& context, const View& x, const RmsNorm& norm) {
  launch_threads(context, general_forward_kernel, x.size() / norm.weight.cols * kWarp, x, norm);
}

void general_norm_backward(const LaunchContext& context, const RmsNormBackward& args) {
  const int64_t size = args.weight.cols;
  const int64_t heads = args.x.size() / size;
  // The weight comes first, as dx may overwrite dy.
  if (args.dweight) {
    const int64_t run = std::max(kFewestHeads, ceil_div(heads, kMostShares));
    View shares{nullptr, DType::fp32, ceil_div(heads, run), size, size};
    shares.data = context.scratch(shares.bytes());
    launch_threads(context, weight_shares_kernel, count_packs<kAnyCount>(shares.rows, size), args,
                   heads, run, shares);
    sum_rows(context, shares, args.dweight, args.dweight_write);
  }
  launch_threads(context, general_backward_kernel, heads * kWarp, args);
}

}  // namespace lockstep::cuda
