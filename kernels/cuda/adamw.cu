#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

// Intrinsics that no compiler flag contracts or approximates.
struct IeeeMath {
  __device__ static float constant(float value) { return value; }
  __device__ static float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
  __device__ static float mul(float a, float b) { return __fmul_rn(a, b); }
  __device__ static float div(float a, float b) { return __fdiv_rn(a, b); }
  __device__ static float sqrt(float a) { return __fsqrt_rn(a); }
};

constexpr int kAdamWCount = kPack<float>;

template <typename Working>
__global__ void __launch_bounds__(kBlock)
    adamw_kernel(const AdamWViews views, const AdamWStep step) {
  const int64_t size = views.master.size();
  const int64_t first = thread_in_grid() * kAdamWCount;
  const auto gradient = unpack(load_pack(views.gradient.as<float>(), first, size));
  auto first_moment = unpack(load_pack(views.first_moment.as<float>(), first, size));
  auto second_moment = unpack(load_pack(views.second_moment.as<float>(), first, size));
  auto master = unpack(load_pack(views.master.as<float>(), first, size));
#pragma unroll
  for (int i = 0; i < kAdamWCount; ++i) {
    adamw_rule(IeeeMath{}, step, gradient[i], first_moment[i], second_moment[i], master[i]);
  }
  store_floats(views.first_moment.as<float>(), first, size, first_moment);
  store_floats(views.second_moment.as<float>(), first, size, second_moment);
  store_floats(views.master.as<float>(), first, size, master);
  if (views.working) store_floats(views.working.as<Working>(), first, size, master);
}

}  // namespace

void adamw(const LaunchContext& context, const AdamWViews& views, const AdamWStep& step) {
  with_element_type(views.working.dtype, [&]<typename Working>(Working) {
    launch_threads(context, adamw_kernel<Working>, ceil_div(views.master.size(), kAdamWCount),
                   views, step);
  });
}

}  // namespace lockstep::cuda
