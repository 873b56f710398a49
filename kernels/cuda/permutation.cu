#include <cstdint>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

// A thread owns a pack of a token and visits its slots, so no two threads add to one element.
namespace lockstep::cuda {
namespace {

// The rows that a thread asks for before it uses the first.
constexpr int kSlotsInFlight = 4;

template <typename T>
__global__ void __launch_bounds__(kBlock) permute_kernel(const Permutation args) {
  const int64_t cols = args.tokens.cols;
  const auto [t, col] = place_of_pack<kPack<T>>(thread_in_grid(), cols);
  if (t >= args.tokens.rows) return;
  const Pack<T> token = load_pack(row_of<T>(args.tokens, t), col, cols);
  for (int64_t at = t * args.top_k(); at < (t + 1) * args.top_k(); ++at) {
    const int64_t slot = args.slot(at);
    if (slot == kNoExpert) continue;
    auto values = unpack(token);
#pragma unroll
    for (float& value : values.values) value *= args.weight(at);
    store_pack(row_of<T>(args.rows, slot), col, cols, args.weights ? pack<T>(values) : token);
  }
}

// A warp an assignment.
template <typename T>
__global__ void __launch_bounds__(kBlock)
    permute_and_dot_kernel(const Permutation args, const View outputs, float* dweights) {
  const int64_t cols = args.tokens.cols;
  const int64_t at = thread_in_grid() / kWarp;
  const int64_t t = at / args.top_k();
  if (t >= args.tokens.rows) return;
  const int64_t slot = args.slot(at);
  const float weight = args.weight(at);
  float dot = 0;
  for (int col = lane_in_warp() * kPack<T>; col < cols && slot != kNoExpert;
       col += kWarp * kPack<T>) {
    const Pack<T> packed = load_pack(row_of<T>(outputs, slot), col, cols);
    auto values = unpack(load_pack(row_of<T>(args.tokens, t), col, cols));
    const auto output = unpack(packed);
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) {
      dot = fmaf(values[i], output[i], dot);
      values[i] *= weight;
    }
    store_floats(row_of<T>(args.rows, slot), col, cols, values);
  }
  dot = sum_lanes(dot);
  if (lane_in_warp() == 0) dweights[at] = dot;
}

template <typename T>
__global__ void __launch_bounds__(kBlock)
    unpermute_kernel(const Permutation args, const View addend) {
  const int64_t cols = args.tokens.cols;
  const auto [t, col] = place_of_pack<kPack<T>>(thread_in_grid(), cols);
  if (t >= args.tokens.rows) return;
  auto sum = unpack(addend ? load_pack(row_of<T>(addend, t), col, cols) : Pack<T>{});
  const int64_t end = (t + 1) * args.top_k();
  for (int64_t first = t * args.top_k(); first < end; first += kSlotsInFlight) {
    Pack<T> rows[kSlotsInFlight] = {};
    float weights[kSlotsInFlight] = {};
#pragma unroll
    for (int j = 0; j < kSlotsInFlight; ++j) {
      const int64_t slot = first + j < end ? args.slot(first + j) : kNoExpert;
      if (slot == kNoExpert) continue;
      rows[j] = load_pack(row_of<T>(args.rows, slot), col, cols);
      weights[j] = args.weight(first + j);
    }
#pragma unroll
    for (int j = 0; j < kSlotsInFlight; ++j) {
      const auto values = unpack(rows[j]);
#pragma unroll
      for (int i = 0; i < kPack<T>; ++i) sum[i] = fmaf(weights[j], values[i], sum[i]);
    }
  }
  store_floats(row_of<T>(args.tokens, t), col, cols, sum);
}

}  // namespace

void permute(const LaunchContext& context, const Permutation& args, const View& outputs,
             const View& dweights) {
  const View& tokens = args.tokens;
  with_element_type(tokens.dtype, [&]<typename T>(T) {
    if (dweights) {
      launch_threads(context, permute_and_dot_kernel<T>, tokens.rows * args.top_k() * kWarp, args,
                     outputs, dweights.as<float>());
    } else {
      launch_threads(context, permute_kernel<T>, count_packs<kPack<T>>(tokens.rows, tokens.cols),
                     args);
    }
  });
}

void unpermute(const LaunchContext& context, const Permutation& args, const View& addend) {
  with_element_type(args.tokens.dtype, [&]<typename T>(T) {
    launch_threads(context, unpermute_kernel<T>,
                   count_packs<kPack<T>>(args.tokens.rows, args.tokens.cols), args, addend);
  });
}

}  // namespace lockstep::cuda
