#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/error.h"
#include "core/integers.h"
#include "core/view.h"
#include "kernels/cuda/intrinsics.cuh"

// A thread moves a few neighbouring elements at once. Which thread takes which elements depends on
// shapes alone; alignment decides only how they are fetched, and so changes no bit.
namespace lockstep::cuda {

// The elements in 16 bytes.
template <typename T>
constexpr int kPack = 16 / static_cast<int>(sizeof(T));

// Elements as they are stored. Loading several packs before unpacking any keeps the loads in flight
// together.
template <typename T, int kCount = kPack<T>>
struct Pack {
  static constexpr int kWords = kCount * static_cast<int>(sizeof(T)) / 4;
  static constexpr uintptr_t kAlignment = kWords == 2 ? 8 : 16;
  uint32_t words[kWords];
};

template <int kCount>
struct Floats {
  float values[kCount];
  __device__ __forceinline__ float& operator[](int i) { return values[i]; }
  __device__ __forceinline__ float operator[](int i) const { return values[i]; }
};

// Two values rounded to a 16-bit type, the first in the low half.
template <typename T>
__device__ __forceinline__ uint32_t pack_pair(float first, float second) {
  uint32_t word;
  if constexpr (std::is_same_v<T, __half>) {
    const __half2_raw pair = __floats2half2_rn(first, second);
    memcpy(&word, &pair, sizeof word);
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    memcpy(&word, &pair, sizeof word);
  }
  return word;
}

template <typename T, int kCount>
__device__ __forceinline__ Pack<T, kCount> pack(const Floats<kCount>& values) {
  Pack<T, kCount> packed;
#pragma unroll
  for (int i = 0; i < packed.kWords; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      packed.words[i] = __float_as_uint(values[i]);
    } else {
      packed.words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    }
  }
  return packed;
}

template <typename T, int kCount>
__device__ __forceinline__ Floats<kCount> unpack(const Pack<T, kCount>& packed) {
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      values[i] = __uint_as_float(packed.words[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      const auto bits = static_cast<uint16_t>(packed.words[i / 2] >> (16 * (i % 2)));
      values[i] = __half2float(__ushort_as_half(bits));
    } else {
      const uint32_t word = packed.words[i / 2];
      values[i] = __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xFFFF0000);
    }
  }
  return values;
}

// Never contracted with a multiplication before it.
template <typename T, int kCount>
__device__ __forceinline__ void add_pack(Floats<kCount>& sum, const Pack<T, kCount>& packed) {
  const Floats<kCount> addend = unpack(packed);
#pragma unroll
  for (int i = 0; i < kCount; ++i) sum[i] = __fadd_rn(sum[i], addend[i]);
}

template <typename T, int kCount>
__device__ __forceinline__ bool moves_whole(const T* address, int64_t left) {
  return left >= kCount && reinterpret_cast<uintptr_t>(address) % Pack<T, kCount>::kAlignment == 0;
}

// Elements [first, first + kCount) of a row of `size`, with zeros past its end.
template <typename T, int kCount = kPack<T>>
__device__ __forceinline__ Pack<T, kCount> load_pack(const T* row, int64_t first, int64_t size) {
  static_assert(kCount % kPack<T> == 0);
  Pack<T, kCount> packed = {};
  const int64_t left = size - first;
  if (left <= 0) return packed;
  const T* from = row + first;
  if (!moves_whole<T, kCount>(from, left)) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i >= left) continue;
      if constexpr (std::is_same_v<T, float>) {
        packed.words[i] = __float_as_uint(from[i]);
      } else {
        packed.words[i / 2] |= uint32_t{reinterpret_cast<const uint16_t*>(from)[i]}
                               << (16 * (i % 2));
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < packed.kWords; i += 4) {
      const uint4 four = reinterpret_cast<const uint4*>(from)[i / 4];
      packed.words[i] = four.x;
      packed.words[i + 1] = four.y;
      packed.words[i + 2] = four.z;
      packed.words[i + 3] = four.w;
    }
  }
  return packed;
}

// Stores those of the pack's elements that lie inside the row.
template <typename T, int kCount>
__device__ __forceinline__ void store_pack(T* row, int64_t first, int64_t size,
                                           const Pack<T, kCount>& packed) {
  const int64_t left = size - first;
  if (left <= 0) return;
  T* to = row + first;
  const uint32_t* words = packed.words;
  if (!moves_whole<T, kCount>(to, left)) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i >= left) continue;
      if constexpr (std::is_same_v<T, float>) {
        to[i] = __uint_as_float(words[i]);
      } else {
        reinterpret_cast<uint16_t*>(to)[i] = static_cast<uint16_t>(words[i / 2] >> (16 * (i % 2)));
      }
    }
  } else if constexpr (Pack<T, kCount>::kWords == 2) {
    *reinterpret_cast<uint2*>(to) = {words[0], words[1]};
  } else {
#pragma unroll
    for (int i = 0; i < Pack<T, kCount>::kWords; i += 4) {
      reinterpret_cast<uint4*>(to)[i / 4] = {words[i], words[i + 1], words[i + 2], words[i + 3]};
    }
  }
}

template <typename T, int kCount>
__device__ __forceinline__ void store_floats(T* row, int64_t first, int64_t size,
                                             const Floats<kCount>& values) {
  store_pack(row, first, size, pack<T>(values));
}

template <typename T>
__device__ __forceinline__ T* row_of(const View& view, int64_t row) {
  return view.as<T>() + row * view.stride;
}

// Numbers the packs of a matrix row by row, one for each thread of a grid.
struct PackPlace {
  int64_t row;
  int64_t col;
};

template <int kCount>
constexpr int64_t count_packs(int64_t rows, int64_t cols) {
  return rows * ceil_div(cols, kCount);
}

template <int kCount>
constexpr PackPlace place_of_pack(int64_t index, int64_t cols) {
  const int64_t row_packs = ceil_div(cols, kCount);
  return {index / row_packs, index % row_packs * kCount};
}

// Calls body(T{}) with the element type that `dtype` names.
template <typename Body>
void with_element_type(DType dtype, const Body& body) {
  require(is_floating(dtype), "a CUDA kernel cannot compute in {}", name_of(dtype));
  if (dtype == DType::fp32) return body(float{});
  if (dtype == DType::bf16) return body(__nv_bfloat16{});
  return body(__half{});
}

}  // namespace lockstep::cuda
