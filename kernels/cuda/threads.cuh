#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integers.h"
#include "kernels/cuda/intrinsics.cuh"
#include "kernels/cuda/launchers.h"

// Sizing grids, and reducing among threads in an order that the shapes fix.
namespace lockstep::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;
// For kernels whose threads do not depend on each other.
constexpr int kBlock = 256;

__device__ __forceinline__ int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int block_threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int lane_in_warp() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ __forceinline__ int warp_in_block() { return static_cast<int>(threadIdx.x / kWarp); }
__device__ __forceinline__ int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Whole warps enough for `wanted` threads, or `most`.
inline int threads_for(int64_t wanted, int most) {
  return static_cast<int>(std::clamp<int64_t>(round_up(wanted, kWarp), kWarp, most));
}

// A one-dimensional grid, which may be empty.
template <typename... Parameters>
void launch_blocks(const LaunchContext& context, void (*kernel)(Parameters...), int64_t blocks,
                   int threads, std::type_identity_t<Parameters>... arguments) {
  if (blocks == 0) return;
  launch(kernel, narrow<int32_t>(blocks), threads, 0, context.stream, arguments...);
}

// At least `threads` threads, numbered by thread_in_grid().
template <typename... Parameters>
void launch_threads(const LaunchContext& context, void (*kernel)(Parameters...), int64_t threads,
                    std::type_identity_t<Parameters>... arguments) {
  launch_blocks(context, kernel, ceil_div(threads, kBlock), kBlock, arguments...);
}

// The last of [0, count) whose value_at() is at most `limit`, or 0. The values may not decrease.
template <typename ValueAt>
__device__ __forceinline__ int last_at_most(int count, int64_t limit, const ValueAt& value_at) {
  int first = 0;
  for (; count > 1; count -= count / 2) {
    if (value_at(first + count / 2) <= limit) first += count / 2;
  }
  return first;
}

// Each run of kLanes lanes gets its sum. The whole warp must call.
template <int kLanes = kWarp, typename T>
__device__ __forceinline__ T sum_lanes(T value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Passes over NaN, as fmaxf does.
template <int kLanes = kWarp>
__device__ __forceinline__ float max_lanes(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Lane w of every warp gets warp w's value, and the other lanes `neutral`. `slots` is shared
// memory, which may be used again only after another barrier.
__device__ __forceinline__ float gather_warps(float value, float neutral, float (&slots)[kWarp]) {
  if (lane_in_warp() == 0) slots[warp_in_block()] = value;
  __syncthreads();
  return lane_in_warp() < block_threads() / kWarp ? slots[lane_in_warp()] : neutral;
}

__device__ __forceinline__ float sum_block(float value, float (&slots)[kWarp]) {
  return sum_lanes(gather_warps(sum_lanes(value), 0, slots));
}

__device__ __forceinline__ float max_block(float value, float (&slots)[kWarp]) {
  return max_lanes(gather_warps(max_lanes(value), value, slots));
}

}  // namespace lockstep::cuda
