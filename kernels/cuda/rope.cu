#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

// A block a token; a thread rotates a pack of a head's first half with its partner in the second.
template <typename T>
__global__ void __launch_bounds__(kBlock) rope_kernel(const Rope args, int heads, int half) {
  constexpr int kCount = kPack<T>;
  const int64_t row = blockIdx.x;
  const float* angles = row_of<float>(args.table, args.positions.as<int32_t>()[row]);
  const int head_packs = (half + kCount - 1) / kCount;
  for (int index = thread_in_block(); index < heads * head_packs; index += block_threads()) {
    T* head = row_of<T>(args.x, row) + int64_t{index / head_packs} * 2 * half;
    const int col = index % head_packs * kCount;
    const Pack<T> packed_low = load_pack(head, col, half);
    const Pack<T> packed_high = load_pack(head + half, col, half);
    const auto cosines = unpack(load_pack<float, kCount>(angles, col, half));
    const auto sines = unpack(load_pack<float, kCount>(angles + half, col, half));
    auto low = unpack(packed_low);
    auto high = unpack(packed_high);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float sine = args.inverse ? -sines[i] : sines[i];
      const float rotated_low = fmaf(low[i], cosines[i], -high[i] * sine);
      high[i] = fmaf(high[i], cosines[i], low[i] * sine);
      low[i] = rotated_low;
    }
    store_floats(head, col, half, low);
    store_floats(head + half, col, half, high);
  }
}

}  // namespace

void rope(const LaunchContext& context, const Rope& args) {
  const int half = narrow<int>(args.table.cols / 2);
  const int heads = narrow<int>(args.x.cols / args.table.cols);
  with_element_type(args.x.dtype, [&]<typename T>(T) {
    const int threads = threads_for(count_packs<kPack<T>>(heads, half), kBlock);
    launch_blocks(context, rope_kernel<T>, args.x.rows, threads, args, heads, half);
  });
}

}  // namespace lockstep::cuda
