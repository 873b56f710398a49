#pragma once

// Included ahead of each .cu file, so that the host compiler takes it: CUDA's keywords and built-in
// functions, and the emulator's side of kernels/cuda/intrinsics.cuh.

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

// One block runs at a time, so a static variable is shared by exactly its threads.
#define __shared__ static __attribute__((abi_tag("gpu_shared")))
#define __launch_bounds__(...)

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA's maths is in the global namespace

#include <bit>
#include <cstring>
#include <type_traits>

#include "tests/emulator/control.h"
#include "tests/emulator/kernel_launch.h"
#include "tests/emulator/shared_memory.h"
#include "tests/emulator/threads.h"
#include "tests/emulator/warp.h"

// Forcing it only slows the host compiler.
#undef __forceinline__
#define __forceinline__ inline

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  lockstep::emulator::block_barrier(false, file, line);
}
inline int __syncthreads_or(int vote, const char* file = __builtin_FILE(),
                            int line = __builtin_LINE()) {
  return lockstep::emulator::block_barrier(vote != 0, file, line) != 0 ? 1 : 0;
}
inline void __syncwarp(unsigned mask = lockstep::emulator::kAllLanes,
                       const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  lockstep::emulator::warp_barrier(mask, file, line);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  const int first = lockstep::emulator::lane_id() & -width;
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = lockstep::emulator::warp_shuffle(mask, bits, first + (source & (width - 1)));
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
  return __shfl_sync(mask, value, lockstep::emulator::lane_id() ^ flipped);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int delta) {
  const int lane = lockstep::emulator::lane_id();
  return __shfl_sync(mask, value, lane + delta < warpSize ? lane + delta : lane);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return lockstep::emulator::warp_ballot(mask, vote != 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0 ? 1 : 0; }

// A fiber is never interrupted.
template <typename T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  static_assert(std::is_integral_v<T>, "a floating-point atomic makes results depend on timing");
  const T old = *address;
  *address = old + value;
  return old;
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}

template <typename A, typename B>
constexpr std::common_type_t<A, B> min(A a, B b) {
  static_assert(std::is_integral_v<A> && std::is_integral_v<B>, "use fminf");
  return b < a ? b : a;
}
template <typename A, typename B>
constexpr std::common_type_t<A, B> max(A a, B b) {
  static_assert(std::is_integral_v<A> && std::is_integral_v<B>, "use fmaxf");
  return a < b ? b : a;
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
// Each digit of `selector` picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }

// A GPU's versions of these are a few units in the last place less exact.
#define __expf expf
#define __logf logf
#define __log2f log2f
inline float __fdividef(float a, float b) { return a / b; }
#if !__GLIBC_PREREQ(2, 42)
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#endif

// NOLINTEND(bugprone-reserved-identifier)

namespace lockstep::cuda {

template <typename Argument>
emulator::KernelArgument describe_argument(Argument argument) {
  static_assert(std::is_trivially_copyable_v<Argument>);
  // Padding often holds an old stack address. Where it cannot be cleared, as with clang, only
  // arguments that have none are searched for pointers.
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument);
  constexpr bool kSearched = true;
#else
  constexpr bool kSearched = std::has_unique_object_representations_v<Argument>;
#endif
  // NOLINTNEXTLINE(bugprone-sizeof-expression): an argument may well be a pointer
  return {{reinterpret_cast<const char*>(&argument), sizeof(Argument)},
          kSearched && alignof(Argument) >= alignof(void*)};
}

template <typename... Parameters>
cudaError_t enqueue_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block,
                           size_t shared_bytes, cudaStream_t stream, Parameters... arguments) {
  emulator::KernelLaunch launch{reinterpret_cast<const void*>(kernel), grid, block, shared_bytes,
                                stream};
  (launch.arguments.push_back(describe_argument(arguments)), ...);
  launch.thread = [=] { kernel(arguments...); };
  return emulator::enqueue(launch);
}

template <typename T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::dynamic_shared_bytes());
}

template <typename T>
void mma_m16n8k16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::warp_mma(std::is_same_v<T, __nv_bfloat16>, c, a, b0, b1);
}

inline void ldmatrix_x4(uint32_t (&out)[4], const void* row) {
  emulator::warp_ldmatrix(false, out, row);
}
inline void ldmatrix_x4_trans(uint32_t (&out)[4], const void* row) {
  emulator::warp_ldmatrix(true, out, row);
}

inline void cp_async_16(void* shared, const void* global, bool valid = true) {
  emulator::start_copy(shared, global, 16, valid);
}
inline void cp_async_4(void* shared, const void* global, bool valid) {
  emulator::start_copy(shared, global, 4, valid);
}
inline void cp_async_commit() { emulator::commit_copies(); }
template <int kPending>
void cp_async_wait(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!emulator::ignores_barrier(file, line)) emulator::await_copies(kPending);
}

inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

}  // namespace lockstep::cuda
