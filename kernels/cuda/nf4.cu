#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"
#include "kernels/nf4.h"

namespace lockstep::cuda {
namespace {

// The codes in 32 bits.
constexpr int kWordCodes = 8;
constexpr int kBlockWords = kNf4BlockSize / kWordCodes;

// Each level has a bank of shared memory to itself, so any mix of codes is looked up at once.
using Levels = float[kNf4Codes];
__device__ constexpr auto kLevelsOnDevice = kNf4Levels;

__device__ __forceinline__ void fill_levels(Levels& levels) {
  if (thread_in_block() < kNf4Codes) levels[thread_in_block()] = kLevelsOnDevice[thread_in_block()];
  __syncthreads();
}

__device__ __forceinline__ uint32_t word_of(const Nf4Block& block, int index) {
  return reinterpret_cast<const uint32_t*>(block.codes)[index];
}

__device__ __forceinline__ Floats<kWordCodes> expand_word(const Levels& levels, uint32_t word,
                                                          float scale) {
  Floats<kWordCodes> values;
#pragma unroll
  for (int i = 0; i < kWordCodes; ++i) values[i] = levels[word >> 4 * (i ^ 1) & 15] * scale;
  return values;
}

// A thread takes the same eight columns in kExpandRows rows.
constexpr int kExpandRows = 4;

template <typename T>
__global__ void __launch_bounds__(kBlock, 4)
    expand_nf4_kernel(const Nf4Matrix from, const View to) {
  __shared__ Levels levels;
  fill_levels(levels);
  const auto [band, col] = place_of_pack<kWordCodes>(thread_in_grid(), from.cols);
  const int64_t first_row = band * kExpandRows;
  if (!from.rows_are_whole_blocks()) {
    for (int64_t row = first_row; row < min(first_row + kExpandRows, from.rows); ++row) {
      for (int64_t i = col; i < min(col + kWordCodes, from.cols); ++i) {
        const int64_t element = from.first + row * from.stride + i;
        const Nf4Block& block = from.blocks[element / kNf4BlockSize];
        row_of<T>(to, row)[i] =
            static_cast<T>(levels[block.code(element % kNf4BlockSize)] * block.scale);
      }
    }
    return;
  }
  uint32_t words[kExpandRows];
  float scales[kExpandRows];
#pragma unroll
  for (int i = 0; i < kExpandRows; ++i) {
    const Nf4Block& block = from.row(min(first_row + i, from.rows - 1))[col / kNf4BlockSize];
    words[i] = word_of(block, static_cast<int>(col / kWordCodes % kBlockWords));
    scales[i] = block.scale;
  }
#pragma unroll
  for (int i = 0; i < kExpandRows; ++i) {
    if (first_row + i >= from.rows) continue;
    store_floats(row_of<T>(to, first_row + i), col, from.cols,
                 expand_word(levels, words[i], scales[i]));
  }
}

template <typename T>
__device__ __forceinline__ void store_sum(const Nf4Matmul& args, int64_t row, int64_t output,
                                          float sum) {
  if (args.bias) sum += static_cast<float>(args.bias.as<T>()[output]);
  row_of<T>(args.out, row)[output] = static_cast<T>(sum);
}

// Tensor cores have no fp32. A warp takes one output, and blockIdx.y is the group.
__global__ void __launch_bounds__(kBlock) nf4_matmul_fp32_kernel(const Nf4Matmul args) {
  __shared__ Levels levels;
  fill_levels(levels);
  const int64_t output = thread_in_grid() / kWarp;
  if (output >= args.out.cols) return;
  const Nf4Block* blocks = args.weights_of(blockIdx.y, output);
  const int64_t end = args.first_row(blockIdx.y + 1);
  for (int64_t row = args.first_row(blockIdx.y); row < end; ++row) {
    float sum = 0;
#pragma unroll 4
    for (int64_t word = lane_in_warp(); word < args.x.cols / kWordCodes; word += kWarp) {
      const Nf4Block& block = blocks[word / kBlockWords];
      const auto x = unpack(
          load_pack<float, kWordCodes>(row_of<float>(args.x, row), word * kWordCodes, args.x.cols));
      const auto weights =
          expand_word(levels, word_of(block, static_cast<int>(word % kBlockWords)), block.scale);
#pragma unroll
      for (int i = 0; i < kWordCodes; ++i) sum = fmaf(x[i], weights[i], sum);
    }
    sum = sum_lanes(sum);
    if (lane_in_warp() == 0) store_sum<float>(args, row, output, sum);
  }
}

// The weights are the tensor cores' left operand, 16 outputs, and the rows of x the right one.
constexpr int kMmaOutputs = 16;
constexpr int kMmaRows = 8;
constexpr int kRowTiles = 2;
constexpr int kDepthWarps = kBlock / kWarp;
// Blocks whose loads are in flight together.
constexpr int kBlocksAtOnce = 4;

// A quarter of an NF4 block. The order of the depth within a product is free if both operands
// agree, so a lane takes 16 neighbouring codes and the 16 inputs that belong to them.
struct Quarter {
  uint32_t words[2];
  float scale;
};

// Of the outputs `group` and `group + 8`, in the names of kernels/cuda/intrinsics.cuh.
template <typename T>
__device__ __forceinline__ void add_block_product(const Levels& levels,
                                                  const Quarter (&quarters)[2], const View& x,
                                                  int64_t first_col, float (&sums)[kRowTiles][4]) {
#pragma unroll
  for (int word = 0; word < 2; ++word) {
    const auto upper = pack<T>(expand_word(levels, quarters[0].words[word], quarters[0].scale));
    const auto lower = pack<T>(expand_word(levels, quarters[1].words[word], quarters[1].scale));
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      const int first_row = tile * kMmaRows;
      if (first_row >= x.rows) continue;
      const int64_t row = min(int64_t{first_row + lane_in_warp() / 4}, x.rows - 1);
      const int col = (lane_in_warp() % 4 * 2 + word) * kWordCodes;
      const Pack<T> inputs = load_pack(row_of<T>(x, row), first_col + col, x.cols);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const uint32_t weights[4] = {upper.words[i], lower.words[i], upper.words[i + 1],
                                     lower.words[i + 1]};
        mma_m16n8k16<T>(sums[tile], weights, inputs.words[i], inputs.words[i + 1]);
      }
    }
  }
}

// This warp's share of the depth, for up to kRowTiles * kMmaRows rows.
template <typename T>
__device__ __forceinline__ void multiply_share(const Levels& levels,
                                               const Nf4Block* const (&weights)[2], const View& x,
                                               float (&sums)[kRowTiles][4]) {
  const auto blocks = static_cast<int>(x.cols / kNf4BlockSize);
  const int end = blocks * (warp_in_block() + 1) / kDepthWarps;
  const int word = lane_in_warp() % 4 * 2;
  for (int first = blocks * warp_in_block() / kDepthWarps; first < end; first += kBlocksAtOnce) {
    Quarter quarters[kBlocksAtOnce][2];
#pragma unroll
    for (int i = 0; i < 2 * kBlocksAtOnce; ++i) {
      const Nf4Block& block = weights[i % 2][min(first + i / 2, end - 1)];
      quarters[i / 2][i % 2] = {{word_of(block, word), word_of(block, word + 1)}, block.scale};
    }
#pragma unroll
    for (int i = 0; i < kBlocksAtOnce; ++i) {
      if (first + i >= end) continue;
      add_block_product<T>(levels, quarters[i], x, (first + i) * kNf4BlockSize, sums);
    }
  }
}

// A block takes kMmaOutputs outputs of the group blockIdx.y. Its warps divide the depth.
template <typename T>
__global__ void __launch_bounds__(kBlock, 2) nf4_matmul_kernel(const Nf4Matmul args) {
  constexpr int kRowsAtOnce = kRowTiles * kMmaRows;
  static_assert(kRowsAtOnce * kMmaOutputs == kBlock);
  __shared__ Levels levels;
  __shared__ float shares[kDepthWarps][kRowsAtOnce][kMmaOutputs];
  const int64_t first_output = int64_t{blockIdx.x} * kMmaOutputs;
  const int group = lane_in_warp() / 4;
  const Nf4Block* const weights[2] = {
      args.weights_of(blockIdx.y, min(first_output + group, args.out.cols - 1)),
      args.weights_of(blockIdx.y, min(first_output + group + 8, args.out.cols - 1))};
  const int64_t end = args.first_row(blockIdx.y + 1);
  for (int64_t first = args.first_row(blockIdx.y); first < end; first += kRowsAtOnce) {
    // Its barrier also ends the last turn's use of the shares.
    fill_levels(levels);
    View x = args.x;
    x.data = row_of<T>(args.x, first);
    x.rows = min(end - first, int64_t{kRowsAtOnce});
    float sums[kRowTiles][4] = {};
    multiply_share<T>(levels, weights, x, sums);
#pragma unroll
    for (int i = 0; i < kRowTiles * 4; ++i) {
      const int row = i / 4 * kMmaRows + lane_in_warp() % 4 * 2 + i % 2;
      shares[warp_in_block()][row][group + i % 4 / 2 * 8] = sums[i / 4][i % 4];
    }
    __syncthreads();
    const int row = thread_in_block() / kMmaOutputs;
    const int output = thread_in_block() % kMmaOutputs;
    if (row >= x.rows || first_output + output >= args.out.cols) continue;
    float sum = 0;
#pragma unroll
    for (const auto& share : shares) sum += share[row][output];
    store_sum<T>(args, first + row, first_output + output, sum);
  }
}

}  // namespace

void expand_nf4(const LaunchContext& context, const Nf4Matrix& from, const View& to) {
  with_element_type(to.dtype, [&]<typename T>(T) {
    launch_threads(context, expand_nf4_kernel<T>,
                   count_packs<kWordCodes>(ceil_div(from.rows, kExpandRows), from.cols), from, to);
  });
}

void nf4_matmul(const LaunchContext& context, const Nf4Matmul& args) {
  if (args.out.size() == 0 || args.groups() == 0) return;
  const auto run = [&](void (*kernel)(Nf4Matmul), int64_t outputs_a_block) {
    const dim3 grid(narrow<int32_t>(ceil_div(args.out.cols, outputs_a_block)),
                    narrow<uint16_t>(args.groups()));
    launch(kernel, grid, kBlock, 0, context.stream, args);
  };
  with_element_type(args.x.dtype, [&]<typename T>(T) {
    if constexpr (std::is_same_v<T, float>) {
      run(nf4_matmul_fp32_kernel, kBlock / kWarp);
    } else {
      run(nf4_matmul_kernel<T>, kMmaOutputs);
    }
  });
}

}  // namespace lockstep::cuda
