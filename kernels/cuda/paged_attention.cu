#include <cfloat>
#include <cmath>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"
#include "kernels/scalar_rules.h"

namespace lockstep::cuda {
namespace {

// Also the keys whose softmax is taken together.
constexpr int kPagedThreads = 128;

template <typename T>
__device__ __forceinline__ float dot_heads(const T* query, const T* key, int64_t size) {
  float dot = 0;
  for (int64_t col = 0; col < size; col += kPack<T>) {
    const Pack<T> packed = load_pack(key, col, size);
    const auto q = unpack(load_pack(query, col, size));
    const auto k = unpack(packed);
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) dot = fmaf(q[i], k[i], dot);
  }
  return dot;
}

// A block for each head of each query. Its threads take a key each, and then a column of the
// values each, whose sums they keep in dynamic shared memory.
template <typename T>
__global__ void __launch_bounds__(kPagedThreads) paged_attention_kernel(const PagedAttention args) {
  __shared__ float slots[2][kWarp];
  __shared__ float weights[kPagedThreads];
  __shared__ const T* values[kPagedThreads];
  auto* sums = dynamic_shared<float>();
  const int thread = thread_in_block();
  const int64_t row = blockIdx.x / args.heads;
  const int64_t head = blockIdx.x % args.heads;
  const int64_t kv_head = head / (args.heads / args.kv_heads);
  const int64_t qk_size = args.q.cols / args.heads;
  const int64_t v_size = args.out.cols / args.heads;
  const T* query = row_of<T>(args.q, row) + head * qk_size;
  const int32_t* blocks = row_of<int32_t>(args.block_table, row);
  const int64_t end = args.lengths.as<int32_t>()[row];
  const int64_t begin = args.window > 0 && end > args.window ? end - args.window : 0;
  for (int64_t col = thread; col < v_size; col += kPagedThreads) sums[col] = 0;
  float largest = -FLT_MAX;
  float total = 0;

  for (int64_t first = begin; first < end; first += kPagedThreads) {
    const int64_t key = first + thread;
    float score = -INFINITY;
    const T* value = nullptr;
    if (key < end) {
      const int64_t slot =
          blocks[key / args.block_tokens] * args.block_tokens + key % args.block_tokens;
      score = args.scale * dot_heads(query, row_of<T>(args.k, slot) + kv_head * qk_size, qk_size);
      score = soft_capped(score, args.softcap);
      value = row_of<T>(args.v, slot) + kv_head * v_size;
    }
    // This barrier also ends the last turn's use of the weights, and the next one publishes them.
    const float peak = fmaxf(largest, max_block(score, slots[0]));
    const float weight = __expf(score - peak);
    weights[thread] = weight;
    values[thread] = value;
    const float correction = __expf(largest - peak);
    total = fmaf(total, correction, sum_block(weight, slots[1]));
    largest = peak;
    const int count = static_cast<int>(min(end - first, int64_t{kPagedThreads}));
    for (int64_t col = thread; col < v_size; col += kPagedThreads) {
      float sum = sums[col] * correction;
#pragma unroll 8
      for (int i = 0; i < count; ++i)
        sum = fmaf(weights[i], static_cast<float>(values[i][col]), sum);
      sums[col] = sum;
    }
  }
  T* out = row_of<T>(args.out, row) + head * v_size;
  for (int64_t col = thread; col < v_size; col += kPagedThreads) {
    out[col] = static_cast<T>(sums[col] / total);
  }
}

}  // namespace

void paged_attention(const LaunchContext& context, const PagedAttention& args) {
  if (args.q.rows == 0) return;
  with_element_type(args.q.dtype, [&]<typename T>(T) {
    launch(paged_attention_kernel<T>, narrow<int32_t>(args.q.rows * args.heads), kPagedThreads,
           args.out.cols / args.heads * sizeof(float), context.stream, args);
  });
}

}  // namespace lockstep::cuda
