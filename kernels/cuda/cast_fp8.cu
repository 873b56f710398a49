// A scale needs the largest magnitude, which is known only once all has been read. So the first
// pass casts with the guessed scale while it looks for that magnitude, and the second pass does
// nothing unless the guess was wrong. A right guess moves 4 bytes for each element of a plain
// matrix, 6 for SwiGLU's output and 5 for its gradient: for those two, what bf16 moves.
#include <cuda_fp8.h>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/staging.h"
#include "kernels/cuda/swiglu.cuh"
#include "kernels/cuda/threads.cuh"
#include "kernels/fp8_scale.h"

namespace lockstep::cuda {
namespace {

// A block takes a square tile, whose rows and columns are each one cache line of FP8. A thread
// takes patches of four rows by one pack, which it transposes in its registers.
constexpr int kFp8Tile = 128;
constexpr int kPatchRows = 4;
constexpr int kPatchCols = kPack<__nv_bfloat16>;
constexpr int kPatchesAcross = kFp8Tile / kPatchCols;
constexpr int kPatchesDown = kFp8Tile / kPatchRows;
constexpr int kChunksInLine = kFp8Tile / 16;
constexpr int kScaleThreads = 1024;

using WidePack = Pack<__nv_bfloat16>;

template <DType kFormat>
__device__ __forceinline__ uint32_t fp8_pair(float first, float second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
  // NVIDIA's stand-in for the instruction goes through double, and is slow to compile.
  return to_fp8(kFormat, first) | uint32_t{to_fp8(kFormat, second)} << 8;
#else
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE,
                                  kFormat == DType::e4m3 ? __NV_E4M3 : __NV_E5M2);
#endif
}

__device__ __forceinline__ WidePack load_wide(const View& view, int64_t row, int64_t col) {
  if (row >= view.rows) return {};
  const uint4 four = *reinterpret_cast<const uint4*>(row_of<__nv_bfloat16>(view, row) + col);
  return {{four.x, four.y, four.z, four.w}};
}

// A tile's transpose in shared memory. The 16-byte chunks of a line are permuted, so that a warp's
// stores to sixteen lines spread over the banks.
struct TransposedTile {
  uint4 chunks[kFp8Tile][kChunksInLine];

  __device__ __forceinline__ uint4& chunk(int line, int index) {
    return chunks[line][index ^ (line / kPatchCols % kChunksInLine)];
  }

  // Takes four rows of four bytes.
  __device__ __forceinline__ void put(const uint32_t (&rows)[kPatchRows], int first_line,
                                      int patch_row) {
    const uint32_t upper[] = {__byte_perm(rows[0], rows[1], 0x5140),
                              __byte_perm(rows[0], rows[1], 0x7362)};
    const uint32_t lower[] = {__byte_perm(rows[2], rows[3], 0x5140),
                              __byte_perm(rows[2], rows[3], 0x7362)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      reinterpret_cast<uint32_t*>(&chunk(first_line + i, patch_row / 4))[patch_row % 4] =
          __byte_perm(upper[i / 2], lower[i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
    }
  }

  // By the whole block.
  __device__ __forceinline__ void store(const View& to, int64_t first_row, int64_t end_row,
                                        int64_t first_col) {
    const int index = thread_in_block() % kChunksInLine;
    const int64_t col = first_col + int64_t{16} * index;
#pragma unroll
    for (int pass = 0; pass < kFp8Tile * kChunksInLine / kBlock; ++pass) {
      const int line = (pass * kBlock + thread_in_block()) / kChunksInLine;
      if (first_row + line >= end_row || col >= to.cols) continue;
      *reinterpret_cast<uint4*>(row_of<uint8_t>(to, first_row + line) + col) = chunk(line, index);
    }
  }
};

// One thread's work on its patches.
template <DType kFormat>
struct PatchCaster {
  const Fp8Cast& args;
  float inverse_scale;
  uint32_t largest = 0;  // as bits, among which NaN is the largest

  __device__ __forceinline__ void cast(const WidePack (&patch)[kPatchRows], int64_t row,
                                       int64_t col, TransposedTile& tile) {
    uint32_t halves[2][kPatchRows];
#pragma unroll
    for (int r = 0; r < kPatchRows; ++r) {
      auto values = unpack(patch[r]);
#pragma unroll
      for (int i = 0; i < kPatchCols; ++i) {
        largest = max(largest, __float_as_uint(values[i]) & 0x7FFFFFFF);
        values[i] *= inverse_scale;
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        halves[half][r] = fp8_pair<kFormat>(values[4 * half], values[4 * half + 1]) |
                          fp8_pair<kFormat>(values[4 * half + 2], values[4 * half + 3]) << 16;
      }
      if (row + r >= args.values.rows) continue;
      *reinterpret_cast<uint2*>(row_of<uint8_t>(args.values, row + r) + col) = {halves[0][r],
                                                                                halves[1][r]};
    }
    if (!args.transposed) return;
    const int line = thread_in_block() % kPatchesAcross * kPatchCols;
    const int patch_row = static_cast<int>(row) % kFp8Tile / kPatchRows;
    tile.put(halves[0], line, patch_row);
    tile.put(halves[1], line + 4, patch_row);
  }
};

// The first pass leaves each block's largest magnitude in `maxima`. The second has `done` instead.
// `width` is that of the gates, or of a plain matrix.
template <Fp8Source kSource, DType kFormat>
__global__ void __launch_bounds__(kBlock, kSource == Fp8Source::swiglu_gradient ? 2 : 4)
    cast_fp8_kernel(const Fp8Cast args, int64_t width, const float* scale, float* maxima,
                    const int32_t* done) {
  if (done != nullptr && *done != 0) return;
  constexpr int kParts = kSource == Fp8Source::swiglu_gradient ? 2 : 1;
  __shared__ TransposedTile tiles[kParts];
  __shared__ float slots[kWarp];
  const int64_t first_row = int64_t{blockIdx.y} * kFp8Tile;
  const int64_t first_col = int64_t{blockIdx.x} * kFp8Tile;
  const int64_t col = first_col + thread_in_block() % kPatchesAcross * int64_t{kPatchCols};
  PatchCaster<kFormat> caster{args, scale == nullptr ? 0 : 1 / *scale};

#pragma unroll 1
  for (int down = thread_in_block() / kPatchesAcross; down < kPatchesDown && col < width;
       down += kBlock / kPatchesAcross) {
    const int64_t row = first_row + down * int64_t{kPatchRows};
    WidePack x[kPatchRows];
    WidePack up[kPatchRows];
    WidePack dy[kPatchRows];
#pragma unroll
    for (int r = 0; r < kPatchRows; ++r) {
      x[r] = load_wide(args.x, row + r, col);
      up[r] = kSource == Fp8Source::plain ? WidePack{} : load_wide(args.x, row + r, width + col);
      dy[r] = kParts == 1 ? WidePack{} : load_wide(args.dy, row + r, col);
    }
#pragma unroll
    for (int r = 0; r < kPatchRows; ++r) {
      if constexpr (kSource == Fp8Source::swiglu) {
        x[r] = swiglu_of(x[r], up[r]);
      } else if constexpr (kSource == Fp8Source::swiglu_gradient) {
        const SwigluGradients<__nv_bfloat16> gradients = swiglu_gradients_of(x[r], up[r], dy[r]);
        x[r] = gradients.gate;
        up[r] = gradients.up;
      }
    }
    caster.cast(x, row, col, tiles[0]);
    if constexpr (kParts == 2) caster.cast(up, row, width + col, tiles[1]);
  }

  // NaN becomes an infinity, which fmaxf keeps. The reduction's barrier also completes the tiles.
  const float largest = max_block(__uint_as_float(min(caster.largest, 0x7F800000U)), slots);
  if (maxima != nullptr && threadIdx.x == 0) maxima[blockIdx.y * gridDim.x + blockIdx.x] = largest;
  if (!args.transposed) return;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    tiles[part].store(args.transposed, part * width + first_col, (part + 1) * width, first_row);
  }
}

__global__ void __launch_bounds__(kScaleThreads)
    fp8_scale_kernel(const Fp8Cast args, const float* maxima, int64_t count, int32_t* done) {
  __shared__ float slots[kWarp];
  float largest = 0;
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) largest = fmaxf(largest, maxima[i]);
  largest = max_block(largest, slots);
  if (threadIdx.x != 0) return;
  const float scale = shared_fp8_scale(args, largest);
  *args.scale.as<float>() = scale;
  *done = args.guess && *args.guess.as<float>() == scale ? 1 : 0;
  if (args.guess) *args.guess.as<float>() = scale;
}

auto cast_kernel_for(const Fp8Cast& args) {
  using enum Fp8Source;
  if (args.source == swiglu) return cast_fp8_kernel<swiglu, DType::e4m3>;
  if (args.source == swiglu_gradient) return cast_fp8_kernel<swiglu_gradient, DType::e5m2>;
  return args.format == DType::e4m3 ? cast_fp8_kernel<plain, DType::e4m3>
                                    : cast_fp8_kernel<plain, DType::e5m2>;
}

}  // namespace

void cast_fp8(const LaunchContext& context, const Fp8Cast& args) {
  const int64_t width = args.source == Fp8Source::plain ? args.x.cols : args.x.cols / 2;
  const int64_t across = ceil_div(width, kFp8Tile);
  const int64_t down = ceil_div(args.x.rows, kFp8Tile);
  ScratchParts parts;
  parts.add(sizeof(int32_t));
  const int64_t for_maxima = parts.add(across * down * size_of(DType::fp32));
  // A weight may start anywhere in its flat buffer.
  const int64_t for_x = parts.add(starts_aligned(args.x) ? 0 : args.x.bytes());
  const int64_t for_dy = parts.add(starts_aligned(args.dy) ? 0 : args.dy.bytes());
  auto* scratch = static_cast<char*>(context.scratch(parts.bytes()));
  auto* done = reinterpret_cast<int32_t*>(scratch);
  auto* maxima = reinterpret_cast<float*>(scratch + for_maxima);
  Fp8Cast aligned = args;
  if (!starts_aligned(args.x)) aligned.x.data = scratch + for_x;
  if (!starts_aligned(args.dy)) aligned.dy.data = scratch + for_dy;
  copy_rows(context, args.x, aligned.x);
  copy_rows(context, args.dy, aligned.dy);

  const dim3 grid(narrow<int32_t>(across), narrow<uint16_t>(down));
  Fp8Cast first = aligned;
  if (!args.guess) first.values = first.transposed = {};
  launch(cast_kernel_for(args), grid, kBlock, 0, context.stream, first, width,
         args.guess.as<float>(), maxima, nullptr);
  launch_blocks(context, fp8_scale_kernel, 1, threads_for(across * down, kScaleThreads), args,
                maxima, across * down, done);
  if (!args.values && !args.transposed) return;
  launch(cast_kernel_for(args), grid, kBlock, 0, context.stream, aligned, width,
         args.scale.as<float>(), nullptr, done);
}

}  // namespace lockstep::cuda
