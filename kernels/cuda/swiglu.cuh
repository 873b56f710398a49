#pragma once

#include "kernels/cuda/packs.cuh"

// SwiGLU on one pack, for the kernels that store it and those that cast it to FP8.
namespace lockstep::cuda {

// The hardware's exponential and reciprocal: a few units in the last place, at memory speed.
__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

template <typename T>
__device__ __forceinline__ Pack<T> swiglu_of(const Pack<T>& packed_gate, const Pack<T>& packed_up) {
  const auto gate = unpack(packed_gate);
  auto values = unpack(packed_up);
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) values[i] *= gate[i] * sigmoid(gate[i]);
  return pack<T>(values);
}

template <typename T>
struct SwigluGradients {
  Pack<T> gate;
  Pack<T> up;
};

template <typename T>
__device__ __forceinline__ SwigluGradients<T> swiglu_gradients_of(const Pack<T>& packed_gate,
                                                                  const Pack<T>& packed_up,
                                                                  const Pack<T>& packed_dy) {
  const auto gate = unpack(packed_gate);
  const auto up = unpack(packed_up);
  const auto dy = unpack(packed_dy);
  Floats<kPack<T>> dgate;
  Floats<kPack<T>> dup;
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) {
    const float open = sigmoid(gate[i]);
    const float silu = gate[i] * open;
    dgate[i] = dy[i] * up[i] * fmaf(silu, 1 - open, open);
    dup[i] = dy[i] * silu;
  }
  return {pack<T>(dgate), pack<T>(dup)};
}

}  // namespace lockstep::cuda
