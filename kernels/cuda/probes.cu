#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/probes.h"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

// 16-bit elements travel in pairs, as words.
template <typename T>
// NOLINTNEXTLINE(readability-non-const-parameter): the check misses the write in a template
__global__ void mma_probe_kernel(const uint32_t* in, float* out) {
  constexpr int kRowWords = 8;
  const int group = lane_in_warp() / 4;
  const int member = lane_in_warp() % 4;
  const auto sum_at = [&](int i) { return (group + 8 * (i / 2)) * 8 + 2 * member + i % 2; };
  uint32_t a[4];
  float c[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    a[i] = in[(group + 8 * (i % 2)) * kRowWords + member + 4 * (i / 2)];
    c[i] = out[sum_at(i)];
  }
  const uint32_t* column = &in[(16 + int64_t{group}) * kRowWords];
  mma_m16n8k16<T>(c, a, column[member], column[member + 4]);
#pragma unroll
  for (int i = 0; i < 4; ++i) out[sum_at(i)] = c[i];
}

template <bool kTransposed>
__global__ void ldmatrix_probe_kernel(const uint4* in, uint32_t* out) {
  uint4* rows = dynamic_shared<uint4>();
  const int lane = lane_in_warp();
  // In reverse, so that each lane's address has to count.
  rows[kWarp - 1 - lane] = in[lane];
  __syncthreads();
  uint32_t fragments[4];
  if constexpr (kTransposed) {
    ldmatrix_x4_trans(fragments, &rows[kWarp - 1 - lane]);
  } else {
    ldmatrix_x4(fragments, &rows[kWarp - 1 - lane]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) out[i * kWarp + lane] = fragments[i];
}

template <int kCols>
__global__ void cp_async_probe_kernel(const float* in, float* out) {
  float* rows = dynamic_shared<float>();
  const int lane = lane_in_warp();
  const bool valid = lane % kProbeInvalidEvery != 0;
  const auto start = [&](int64_t row) {
    for (int col = 0; col < kCols; ++col) rows[row * kCols + col] = -1;
    __syncthreads();
    if constexpr (kCols == 4) {
      cp_async_16(rows + row * kCols, in + row * kCols, valid);
    } else {
      cp_async_4(rows + row, in + row, valid);
    }
    cp_async_commit();
  };
  const auto store = [&](int row) {
    __syncthreads();
    for (int col = 0; col < kCols; ++col) out[row * kCols + col] = rows[row * kCols + col];
  };
  start(lane);
  start(kWarp + lane);
  cp_async_wait<1>();
  store(kWarp - 1 - lane);
  cp_async_wait<0>();
  store(2 * kWarp - 1 - lane);
}

__global__ void exp2_probe_kernel(const float* in, float* out) {
  out[lane_in_warp()] = fast_exp2(in[lane_in_warp()]);
}

}  // namespace

void run_probe(Device& device, Probe probe, const View& in, const View& out) {
  static_assert(kProbeLanes == kWarp);
  const auto run = [&]<typename In, typename Out>(void (*kernel)(const In*, Out*)) {
    launch(kernel, 1, kWarp, in.bytes(), dynamic_cast<CudaDevice&>(device).native(Stream::compute),
           in.as<In>(), out.as<Out>());
  };
  switch (probe) {
    case Probe::mma:
      return run(in.dtype == DType::bf16 ? mma_probe_kernel<__nv_bfloat16>
                                         : mma_probe_kernel<__half>);
    case Probe::ldmatrix:
      return run(ldmatrix_probe_kernel<false>);
    case Probe::ldmatrix_transposed:
      return run(ldmatrix_probe_kernel<true>);
    case Probe::cp_async:
      return run(in.cols == 4 ? cp_async_probe_kernel<4> : cp_async_probe_kernel<1>);
    case Probe::exp2:
      return run(exp2_probe_kernel);
  }
}

}  // namespace lockstep::cuda
