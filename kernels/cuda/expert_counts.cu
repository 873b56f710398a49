#include <algorithm>
#include <cstdint>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"
#include "kernels/routing_rules.h"

// The kernels that count assignments by expert: the sort, and the balance loss. Their atomics add
// integers, so the order changes nothing.
namespace lockstep::cuda {
namespace {

constexpr int kSortWarps = kBlock / kWarp;
// Every block of the sort reads the counts of all the others.
constexpr int64_t kMostSortBlocks = 128;
constexpr int64_t kLeastSortChunk = 1024;

// The block counts the assignments [first, end) into `counts`, which is shared memory.
__device__ __forceinline__ void count_in_block(const View& chosen, int64_t first, int64_t end,
                                               int experts, int32_t* counts) {
  for (int e = thread_in_block(); e < experts; e += kBlock) counts[e] = 0;
  __syncthreads();
  for (int64_t at = first + thread_in_block(); at < end; at += kBlock) {
    const int32_t expert = chosen.as<int32_t>()[at];
    if (expert != kNoExpert) atomicAdd(&counts[expert], 1);
  }
  __syncthreads();
}

// Block b counts the b-th chunk of assignments into row b of `counts`.
__global__ void __launch_bounds__(kBlock)
    count_chunks_kernel(const View chosen, int64_t chunk, const View counts) {
  __shared__ int32_t own[kMostExperts];
  const int64_t first = blockIdx.x * chunk;
  count_in_block(chosen, first, min(first + chunk, chosen.size()), static_cast<int>(counts.cols),
                 own);
  for (int e = thread_in_block(); e < counts.cols; e += kBlock) {
    row_of<int32_t>(counts, blockIdx.x)[e] = own[e];
  }
}

// A warp replaces each of `count` values by the sum of those before it, and returns their total.
__device__ __forceinline__ int32_t exclusive_scan(int32_t* values, int count) {
  const int lane = lane_in_warp();
  int32_t total = 0;
  for (int first = 0; first < count; first += kWarp) {
    const int32_t own = first + lane < count ? values[first + lane] : 0;
    int32_t sum = own;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int32_t before = __shfl_sync(kAllLanes, sum, max(lane - distance, 0));
      if (lane >= distance) sum += before;
    }
    if (first + lane < count) values[first + lane] = total + sum - own;
    total += __shfl_sync(kAllLanes, sum, kWarp - 1);
  }
  return total;
}

// The lanes that hold the same expert as this one, which is below `experts` or kNoExpert.
__device__ __forceinline__ uint32_t lanes_with(int32_t expert, int experts) {
  uint32_t same = kAllLanes;
  for (int bit = 1; bit <= experts; bit *= 2) {
    const int set = (expert + 1) & bit;
    const uint32_t lanes = __ballot_sync(kAllLanes, set);
    same &= set != 0 ? lanes : ~lanes;
  }
  return same;
}

// Each warp takes a run of its block's chunk. An assignment's slot follows those of the lower
// experts, and those of its own expert in earlier chunks, runs and lanes.
__global__ void __launch_bounds__(kBlock)
    assign_slots_kernel(const ExpertSort args, int64_t chunk, const View counts) {
  __shared__ int32_t offsets[kMostExperts];
  __shared__ int32_t next[kSortWarps][kMostExperts];
  const auto experts = static_cast<int>(counts.cols);
  const int lane = lane_in_warp();
  const int32_t* chosen = args.experts.as<int32_t>();
  const int64_t first = blockIdx.x * chunk + warp_in_block() * (chunk / kSortWarps);
  const int64_t end = min(first + chunk / kSortWarps, args.experts.size());
  int32_t* own = next[warp_in_block()];
  for (int e = lane; e < experts; e += kWarp) own[e] = 0;
  __syncwarp();
  for (int64_t at = first + lane; at < end; at += kWarp) {
    if (chosen[at] != kNoExpert) atomicAdd(&own[chosen[at]], 1);
  }
  __syncthreads();

  for (int e = thread_in_block(); e < experts; e += kBlock) {
    int32_t earlier = 0;
    int32_t total = 0;
#pragma unroll 8
    for (int64_t block = 0; block < counts.rows; ++block) {
      if (block == blockIdx.x) earlier = total;
      total += row_of<int32_t>(counts, block)[e];
    }
    offsets[e] = total;
    if (blockIdx.x == 0 && args.loads) args.loads.as<int64_t>()[e] += total;
    for (auto& run : next) {
      const int32_t count = run[e];
      run[e] = earlier;
      earlier += count;
    }
  }
  __syncthreads();
  if (warp_in_block() == 0) {
    const int32_t total = exclusive_scan(offsets, experts);
    if (blockIdx.x == 0) {
      for (int e = lane; e < experts; e += kWarp) args.offsets.as<int32_t>()[e] = offsets[e];
      if (lane == 0) args.offsets.as<int32_t>()[experts] = total;
    }
  }
  __syncthreads();

  for (int64_t at = first + lane; at - lane < end; at += kWarp) {
    const int32_t expert = at < end ? chosen[at] : kNoExpert;
    const uint32_t same = lanes_with(expert, experts);
    const int before = __popc(same & ((1U << lane) - 1));
    const int32_t slot = expert == kNoExpert ? kNoExpert : offsets[expert] + own[expert] + before;
    if (at < end) args.slots.as<int32_t>()[at] = slot;
    __syncwarp();
    if (expert != kNoExpert && before == 0) own[expert] += __popc(same);
    __syncwarp();
  }
}

// The sequence that holds token t, or the number of sequences if it is past them all.
__device__ __forceinline__ int sequence_of(const View& sequences, int64_t t) {
  return last_at_most(static_cast<int>(sequences.size()), t,
                      [&](int s) { return sequences.as<int32_t>()[s]; });
}

// A block takes kBlock tokens, and adds their counts to the rows of their sequences.
__global__ void __launch_bounds__(kBlock)
    count_sequences_kernel(const View chosen, const View sequences, const View counts) {
  __shared__ int32_t own[kMostExperts];
  const int32_t* offsets = sequences.as<int32_t>();
  const int64_t first = int64_t{blockIdx.x} * kBlock;
  for (int s = sequence_of(sequences, first); s < counts.rows && offsets[s] < first + kBlock; ++s) {
    count_in_block(chosen, max(first, int64_t{offsets[s]}) * chosen.cols,
                   min(first + kBlock, int64_t{offsets[s + 1]}) * chosen.cols,
                   static_cast<int>(counts.cols), own);
    for (int e = thread_in_block(); e < counts.cols; e += kBlock) {
      if (own[e] != 0) atomicAdd(&row_of<unsigned long long>(counts, s)[e], own[e]);
    }
  }
}

__global__ void __launch_bounds__(kBlock) sum_counts_kernel(const View counts, int64_t* sums) {
  const int64_t e = thread_in_grid();
  if (e >= counts.cols) return;
  int64_t sum = 0;
  for (int64_t row = 0; row < counts.rows; ++row) sum += row_of<int64_t>(counts, row)[e];
  sums[e] = sum;
}

// A warp a token. `counts` has a row for each sequence, or one for the batch.
__global__ void __launch_bounds__(kBlock)
    balance_loss_kernel(const BalanceLoss args, const View counts) {
  const int64_t t = thread_in_grid() / kWarp;
  if (t >= args.experts.rows) return;
  const int s = args.counts ? 0 : sequence_of(args.sequences, t);
  const int64_t* own = row_of<int64_t>(counts, s);
  int64_t assignments = 0;
  for (int e = lane_in_warp(); e < counts.cols && s < counts.rows; e += kWarp) {
    assignments += own[e];
  }
  const int64_t tokens = sum_lanes(assignments) / args.experts.cols;
  float loss = 0;
  for (int e = lane_in_warp(); e < counts.cols; e += kWarp) {
    float load = 0;
    if (s < counts.rows) {
      load = relative_load(own[e], counts.cols, tokens);
      if (args.losses) loss += load * row_of<float>(args.probabilities, t)[e];
    }
    if (args.dprobabilities) row_of<float>(args.dprobabilities, t)[e] = args.gradient_scale * load;
  }
  loss = sum_lanes(loss);
  if (lane_in_warp() == 0 && args.losses) args.losses.as<float>()[t] = loss;
}

View scratch_counts(const LaunchContext& context, DType dtype, int64_t rows, int64_t experts) {
  return {context.scratch(rows * experts * size_of(dtype)), dtype, rows, experts, experts};
}

}  // namespace

void sort_by_expert(const LaunchContext& context, const ExpertSort& args) {
  const int64_t assignments = std::max<int64_t>(args.experts.size(), 1);
  const int64_t chunk = round_up(ceil_div(assignments, kMostSortBlocks), kLeastSortChunk);
  const View counts =
      scratch_counts(context, DType::int32, ceil_div(assignments, chunk), args.offsets.size() - 1);
  launch_blocks(context, count_chunks_kernel, counts.rows, kBlock, args.experts, chunk, counts);
  launch_blocks(context, assign_slots_kernel, counts.rows, kBlock, args, chunk, counts);
}

void balance_loss(const LaunchContext& context, const BalanceLoss& args) {
  const View counts = scratch_counts(
      context, DType::int64, args.counts ? 1 : args.sequences.size() - 1, args.expert_count());
  if (args.counts) {
    launch_threads(context, sum_counts_kernel, counts.cols, args.counts, counts.as<int64_t>());
  } else if (counts.rows > 0) {
    check(cudaMemsetAsync(counts.data, 0, counts.bytes(), context.stream), "clear experts' counts");
    launch_threads(context, count_sequences_kernel, args.experts.rows, args.experts, args.sequences,
                   counts);
  }
  launch_threads(context, balance_loss_kernel, args.experts.rows * kWarp, args, counts);
}

}  // namespace lockstep::cuda
