#include <algorithm>

#include "kernels/cuda/any_type.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

constexpr int64_t kMostPartialSums = 1024;

__device__ __forceinline__ AnyRow all_of(const View& view) {
  return any_row(view, 0, 0, view.size());
}

__global__ void __launch_bounds__(kBlock) axpby_kernel(const Axpby args) {
  const int64_t first = thread_in_grid() * kAnyCount;
  const AnyFloats x = all_of(args.x).load(first);
  AnyFloats y = all_of(args.y).load(first);
#pragma unroll
  for (int i = 0; i < kAnyCount; ++i) y[i] = __fmaf_rn(args.a, x[i], __fmul_rn(args.b, y[i]));
  all_of(args.out).store(first, y);
  if (args.copy) all_of(args.copy).store(first, y);
}

__global__ void __launch_bounds__(kBlock) partial_squares_kernel(const View x, float* sums) {
  __shared__ float slots[kWarp];
  const int64_t step = int64_t{gridDim.x} * kBlock * kAnyCount;
  float squares = 0;
  for (int64_t first = thread_in_grid() * kAnyCount; first < x.size(); first += step) {
    const AnyFloats values = all_of(x).load(first);
#pragma unroll
    for (const float value : values.values) squares = fmaf(value, value, squares);
  }
  squares = sum_block(squares, slots);
  if (thread_in_block() == 0) sums[blockIdx.x] = squares;
}

// Every block adds up the partial sums for itself, in the same order.
template <typename T>
__global__ void __launch_bounds__(kBlock)
    divide_by_norm_kernel(const View x, const float* sums, float epsilon) {
  __shared__ float slots[kWarp];
  const auto blocks = static_cast<int>(gridDim.x);
  float squares = 0;
  for (int block = thread_in_block(); block < blocks; block += kBlock) squares += sums[block];
  const float norm = __fsqrt_rn(sum_block(squares, slots));
  const float divisor = unpack(pack<T>(AnyFloats{{norm < epsilon ? epsilon : norm}}))[0];
  const int64_t step = int64_t{blocks} * kBlock * kAnyCount;
  for (int64_t first = thread_in_grid() * kAnyCount; first < x.size(); first += step) {
    AnyFloats values = all_of(x).load(first);
#pragma unroll
    for (float& value : values.values) value = __fdiv_rn(value, divisor);
    all_of(x).store(first, values);
  }
}

}  // namespace

void axpby(const LaunchContext& context, const Axpby& args) {
  launch_threads(context, axpby_kernel, ceil_div(args.out.size(), kAnyCount), args);
}

void normalize(const LaunchContext& context, const View& x, float epsilon) {
  const int64_t blocks =
      std::min(ceil_div(x.size(), int64_t{kBlock} * kAnyCount), kMostPartialSums);
  auto* sums = static_cast<float*>(context.scratch(blocks * size_of(DType::fp32)));
  launch_blocks(context, partial_squares_kernel, blocks, kBlock, x, sums);
  with_element_type(x.dtype, [&]<typename T>(T) {
    launch_blocks(context, divide_by_norm_kernel<T>, blocks, kBlock, x, sums, epsilon);
  });
}

}  // namespace lockstep::cuda
