#include <algorithm>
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

// A long context is split among blocks, since a few queries alone would leave most of a GPU idle.
constexpr int64_t kLeastSplitKeys = int64_t{2} * kPagedThreads;
constexpr int64_t kMostSplits = kWarp;

// The keys that one query sees. Their count alone decides the splits, so other rows change no bit.
struct KeySplits {
  __device__ __forceinline__ KeySplits(const PagedAttention& args, int64_t row)
      : end(args.lengths.as<int32_t>()[row]),
        begin(args.window > 0 && end > args.window ? end - args.window : 0),
        size(max(round_up(ceil_div(end - begin, kMostSplits), kPagedThreads),
                 int64_t{kLeastSplitKeys})),
        count(ceil_div(end - begin, size)) {}

  int64_t end;
  int64_t begin;
  int64_t size;
  int64_t count;
};

// What each split of each head leaves in scratch memory: its largest score, its sum of weights,
// and its weighted sums of the values.
struct Partials {
  static constexpr int64_t kLargest = 0;
  static constexpr int64_t kTotal = 1;
  static constexpr int64_t kSums = 2;

  float* data;
  int64_t splits;  // that there is room for
  int64_t v_size;

  constexpr int64_t floats(int64_t heads) const { return heads * splits * (kSums + v_size); }
  constexpr float* of(int64_t head, int64_t split) const {
    return data + floats(head) + split * (kSums + v_size);
  }
};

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

// A block for each split of each head of each query. Its threads take a key each, and then a column
// of the values each, whose sums they keep in dynamic shared memory.
template <typename T>
__global__ void __launch_bounds__(kPagedThreads, 4)
    paged_attention_kernel(const PagedAttention args, const Partials partials) {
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
  const KeySplits splits(args, row);
  if (blockIdx.y >= splits.count) return;
  const int64_t begin = splits.begin + blockIdx.y * splits.size;
  const int64_t end = min(begin + splits.size, splits.end);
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
  if (splits.count > 1) {
    float* partial = partials.of(blockIdx.x, blockIdx.y);
    if (thread == 0) {
      partial[Partials::kLargest] = largest;
      partial[Partials::kTotal] = total;
    }
    for (int64_t col = thread; col < v_size; col += kPagedThreads) {
      partial[Partials::kSums + col] = sums[col];
    }
    return;
  }
  T* out = row_of<T>(args.out, row) + head * v_size;
  for (int64_t col = thread; col < v_size; col += kPagedThreads) {
    out[col] = static_cast<T>(sums[col] / total);
  }
}

// A block for each head of each query. Each warp weighs the splits by itself, a lane for each.
template <typename T>
__global__ void __launch_bounds__(kPagedThreads, 4)
    merge_splits_kernel(const PagedAttention args, const Partials partials) {
  __shared__ float factors[kMostSplits];
  const int64_t row = blockIdx.x / args.heads;
  const int64_t count = KeySplits(args, row).count;
  if (count == 1) return;
  const int lane = lane_in_warp();
  const float* own = partials.of(blockIdx.x, min(int64_t{lane}, count - 1));
  const float factor = __expf(own[Partials::kLargest] - max_lanes(own[Partials::kLargest]));
  const float total = sum_lanes(lane < count ? factor * own[Partials::kTotal] : 0.0F);
  if (warp_in_block() == 0) factors[lane] = factor;
  __syncthreads();
  T* out = row_of<T>(args.out, row) + blockIdx.x % args.heads * partials.v_size;
  for (int64_t col = thread_in_block(); col < partials.v_size; col += kPagedThreads) {
    float sum = 0;
#pragma unroll 8
    for (int64_t split = 0; split < count; ++split) {
      sum = fmaf(factors[split], partials.of(blockIdx.x, split)[Partials::kSums + col], sum);
    }
    out[col] = static_cast<T>(sum / total);
  }
}

}  // namespace

void paged_attention(const LaunchContext& context, const PagedAttention& args) {
  if (args.q.rows == 0) return;
  // The lengths are on the GPU, but none exceeds the block table.
  const int64_t longest = args.block_table.cols * args.block_tokens;
  const int64_t most_keys = args.window > 0 ? std::min(args.window, longest) : longest;
  const auto heads = narrow<int32_t>(args.q.rows * args.heads);
  Partials partials{nullptr, std::min(ceil_div(most_keys, kLeastSplitKeys), kMostSplits),
                    args.out.cols / args.heads};
  if (partials.splits > 1) {
    partials.data =
        static_cast<float*>(context.scratch(partials.floats(heads) * size_of(DType::fp32)));
  }
  with_element_type(args.q.dtype, [&]<typename T>(T) {
    launch(paged_attention_kernel<T>, dim3(heads, narrow<int32_t>(partials.splits)), kPagedThreads,
           partials.v_size * sizeof(float), context.stream, args, partials);
    if (partials.splits > 1) {
      launch_blocks(context, merge_splits_kernel<T>, heads, kPagedThreads, args, partials);
    }
  });
}

}  // namespace lockstep::cuda
