#include <cstdint>

#include "kernels/cuda/attention_mma.cuh"
#include "kernels/cuda/grouped_matmul.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

// Our own grouped matmuls. A block makes one square tile of one group's output.
namespace lockstep::cuda {
namespace {

// Blocks that run together share this many rows of tiles, so that both operands stay in the cache.
constexpr int kBandTiles = 8;

// The rows of tiles in the grid. The host does not know the groups' sizes, so where they divide the
// output's rows, each group gets one to spare.
constexpr int64_t tile_rows_in_grid(const GroupedMatmul& args, int side) {
  const int64_t rows = args.product.out.rows;
  return args.product.transpose_a ? args.groups * ceil_div(rows, side) : rows / side + args.groups;
}

constexpr int64_t tiles_in_grid(const GroupedMatmul& args, int side) {
  return round_up(tile_rows_in_grid(args, side), kBandTiles) *
         ceil_div(args.product.out.cols, side);
}

struct GroupTile {
  Matmul product;  // of its group
  int row;         // may lie past the end, and then the block has nothing to do
  int col;
  int depth;
};

template <int kSide>
__device__ __forceinline__ GroupTile tile_of_block(const GroupedMatmul& args) {
  const auto block = static_cast<int>(blockIdx.x);
  const auto across = static_cast<int>(ceil_div(args.product.out.cols, kSide));
  const auto down = static_cast<int>(ceil_div(args.product.out.rows, kSide));
  const int tile_row = block / (kBandTiles * across) * kBandTiles + block % kBandTiles;
  const auto first_tile_row = [&](int g) {
    return args.product.transpose_a ? g * down : (args.offsets[g] - args.offsets[0]) / kSide + g;
  };
  const int group = last_at_most(args.groups, tile_row, first_tile_row);
  const Matmul product = args.group(group);
  return {product, (tile_row - first_tile_row(group)) * kSide, block / kBandTiles % across * kSide,
          static_cast<int>(product.transpose_a ? product.a.rows : product.a.cols)};
}

__device__ __forceinline__ bool has_no_work(const GroupTile& tile) {
  return tile.row >= tile.product.out.rows ||
         (tile.depth == 0 && tile.product.write == Write::accumulate);
}

constexpr int kPlainSide = 64;
constexpr int kPlainDepth = 16;
// A thread makes a square of this side.
constexpr int kPlainShare = 4;
static_assert(kPlainSide * kPlainSide == kBlock * kPlainShare * kPlainShare);

// [depth][across], padded against bank conflicts.
using PlainPanel = float[kPlainDepth][kPlainSide + 4];

// Neighbouring threads read neighbouring elements, whichever way the operand lies.
template <typename T>
__device__ __forceinline__ void load_panel(PlainPanel& panel, const View& operand,
                                           bool rows_are_depth, int first, int first_depth) {
#pragma unroll
  for (int pass = 0; pass < kPlainSide * kPlainDepth; pass += kBlock) {
    const int index = pass + thread_in_block();
    const int i = rows_are_depth ? index % kPlainSide : index / kPlainDepth;
    const int k = rows_are_depth ? index / kPlainSide : index % kPlainDepth;
    const int row = rows_are_depth ? first_depth + k : first + i;
    const int col = rows_are_depth ? first + i : first_depth + k;
    const bool inside = row < operand.rows && col < operand.cols;
    panel[k][i] = inside ? static_cast<float>(row_of<T>(operand, row)[col]) : 0;
  }
}

template <typename T>
__global__ void __launch_bounds__(kBlock, 2) plain_grouped_matmul_kernel(const GroupedMatmul args) {
  __shared__ __align__(16) PlainPanel a;
  __shared__ __align__(16) PlainPanel b;
  const GroupTile tile = tile_of_block<kPlainSide>(args);
  if (has_no_work(tile)) return;
  const Matmul& product = tile.product;
  const int own_row = thread_in_block() / (kPlainSide / kPlainShare) * kPlainShare;
  const int own_col = thread_in_block() % (kPlainSide / kPlainShare) * kPlainShare;
  float sums[kPlainShare][kPlainShare] = {};
  for (int first = 0; first < tile.depth; first += kPlainDepth) {
    load_panel<T>(a, product.a, product.transpose_a, tile.row, first);
    load_panel<T>(b, product.b, !product.transpose_b, tile.col, first);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kPlainDepth; ++k) {
#pragma unroll
      for (int n = 0; n < kPlainShare * kPlainShare; ++n) {
        float& sum = sums[n / kPlainShare][n % kPlainShare];
        sum = fmaf(a[k][own_row + n / kPlainShare], b[k][own_col + n % kPlainShare], sum);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int n = 0; n < kPlainShare * kPlainShare; ++n) {
    const int row = tile.row + own_row + n / kPlainShare;
    const int col = tile.col + own_col + n % kPlainShare;
    if (row >= product.out.rows || col >= product.out.cols) continue;
    const float sum = sums[n / kPlainShare][n % kPlainShare];
    if (product.out.dtype == DType::fp32) {
      float& out = row_of<float>(product.out, row)[col];
      out = product.write == Write::accumulate ? out + sum : sum;
    } else {
      row_of<T>(product.out, row)[col] = T(sum);
    }
  }
}

// Four warps each make a quarter of the tile, while the next two panels of each operand are on
// their way into shared memory.
constexpr int kGroupSide = 128;
constexpr int kQuarterSide = kGroupSide / 2;
constexpr int kGroupDepth = 64;
constexpr int kGroupStages = 3;
constexpr int kPanelElements = kGroupSide * kGroupDepth;
using QuarterSums = Fragments<kQuarterSide, kQuarterSide>;

// kGroupDepth of an operand's depth in shared memory, laid out as it is stored.
template <typename T, bool kRowsAreDepth>
struct MmaPanel {
  SharedTile<T, kRowsAreDepth ? kGroupSide : kGroupDepth> tile;

  __device__ __forceinline__ void fetch(View operand, int first, int first_depth) const {
    const int first_col = kRowsAreDepth ? first : first_depth;
    operand.data = operand.as<T>() + first_col;
    operand.cols -= first_col;
    tile.template fetch<kRowsAreDepth ? kGroupDepth : kGroupSide>(
        operand, kRowsAreDepth ? first_depth : first);
  }

  __device__ __forceinline__ MmaPanel half(int which) const {
    return {{tile.data + which * kQuarterSide * (kRowsAreDepth ? 1 : kGroupDepth)}};
  }

  // The 16 x 16 square from `first` and `depth` on, as mma's `a`: out[i] lies 8 * (i % 2) across
  // and 8 * (i / 2) along the depth.
  __device__ __forceinline__ void load(uint32_t (&out)[4], int first, int depth) const {
    const int lane = lane_in_warp();
    if constexpr (kRowsAreDepth) {
      ldmatrix_x4_trans(out,
                        tile.at(lane % 8 + lane / 16 * 8, lane / 8 % 2, depth, first / kChunk));
    } else {
      ldmatrix_x4(out, tile.at(lane % 16, lane / 16, first, depth / kChunk));
    }
  }
};

template <typename T, bool kARowsAreDepth, bool kBRowsAreDepth>
__device__ __forceinline__ void add_panel_product(QuarterSums& sums, MmaPanel<T, kARowsAreDepth> a,
                                                  MmaPanel<T, kBRowsAreDepth> b) {
  constexpr int kSquares = kQuarterSide / kMmaRows;
#pragma unroll
  for (int depth = 0; depth < kGroupDepth; depth += kMmaRows) {
    uint32_t left[kSquares][4];
#pragma unroll
    for (int m = 0; m < kSquares; ++m) a.load(left[m], m * kMmaRows, depth);
#pragma unroll
    for (int n = 0; n < kSquares; ++n) {
      uint32_t right[4];
      b.load(right, n * kMmaRows, depth);
      const int first = 2 * n;
#pragma unroll
      for (int m = 0; m < kSquares; ++m) {
        mma_m16n8k16<T>(sums.blocks[m][first], left[m], right[0], right[2]);
        mma_m16n8k16<T>(sums.blocks[m][first + 1], left[m], right[1], right[3]);
      }
    }
  }
}

template <typename T>
__device__ __forceinline__ void store_quarter(QuarterSums& sums, const Matmul& product,
                                              int first_row, int first_col) {
  const View& out = product.out;
#pragma unroll
  for (int i = 0; i < QuarterSums::kLaneRows; ++i) {
    const int row = first_row + fragment_row(i);
    if (row >= out.rows) continue;
#pragma unroll
    for (int j = 0; j < QuarterSums::kLaneCols; j += 2) {
      const int col = first_col + fragment_col(j);
      if (col >= out.cols) continue;
      if (out.dtype == DType::fp32) {
        auto& pair = *reinterpret_cast<float2*>(row_of<float>(out, row) + col);
        const float2 before = product.write == Write::accumulate ? pair : float2{0, 0};
        pair = {before.x + sums(i, j), before.y + sums(i, j + 1)};
      } else {
        *reinterpret_cast<uint32_t*>(row_of<T>(out, row) + col) =
            pack_pair<T>(sums(i, j), sums(i, j + 1));
      }
    }
  }
}

template <typename T, bool kTransposeA, bool kTransposeB>
__global__ void __launch_bounds__(kMmaThreads) mma_grouped_matmul_kernel(const GroupedMatmul args) {
  const GroupTile tile = tile_of_block<kGroupSide>(args);
  if (has_no_work(tile)) return;
  const auto a_at = [](int pass) {
    return MmaPanel<T, kTransposeA>{
        {dynamic_shared<T>() + pass % kGroupStages * 2 * kPanelElements}};
  };
  const auto b_at = [&](int pass) {
    return MmaPanel<T, !kTransposeB>{{a_at(pass).tile.data + kPanelElements}};
  };
  const auto passes = static_cast<int>(ceil_div(tile.depth, kGroupDepth));
  const auto fetch = [&](int pass) {
    if (pass < passes) {
      a_at(pass).fetch(tile.product.a, tile.row, pass * kGroupDepth);
      b_at(pass).fetch(tile.product.b, tile.col, pass * kGroupDepth);
    }
    cp_async_commit();
  };
#pragma unroll 1
  for (int pass = 0; pass < kGroupStages - 1; ++pass) fetch(pass);

  const int warp = uniform_warp();
  QuarterSums sums = {};
  for (int pass = 0; pass < passes; ++pass) {
    cp_async_wait<kGroupStages - 2>();
    // Also frees the stage of the pass before, which is fetched into next.
    __syncthreads();
    fetch(pass + kGroupStages - 1);
    add_panel_product(sums, a_at(pass).half(warp / 2), b_at(pass).half(warp % 2));
  }
  store_quarter<T>(sums, tile.product, tile.row + warp / 2 * kQuarterSide,
                   tile.col + warp % 2 * kQuarterSide);
}

template <typename T>
void launch_mma_groups(const LaunchContext& context, const GroupedMatmul& args) {
  const auto kernel = args.product.transpose_a   ? mma_grouped_matmul_kernel<T, true, false>
                      : args.product.transpose_b ? mma_grouped_matmul_kernel<T, false, true>
                                                 : mma_grouped_matmul_kernel<T, false, false>;
  launch(kernel, narrow<int32_t>(tiles_in_grid(args, kGroupSide)), kMmaThreads,
         sizeof(T) * kGroupStages * 2 * kPanelElements, context.stream, args);
}

}  // namespace

void plain_grouped_matmul(const LaunchContext& context, const GroupedMatmul& args) {
  with_element_type(args.product.a.dtype, [&]<typename T>(T) {
    launch_blocks(context, plain_grouped_matmul_kernel<T>, tiles_in_grid(args, kPlainSide), kBlock,
                  args);
  });
}

void mma_grouped_matmul(const LaunchContext& context, const GroupedMatmul& args) {
  if (args.product.a.dtype == DType::bf16) return launch_mma_groups<__nv_bfloat16>(context, args);
  launch_mma_groups<__half>(context, args);
}

}  // namespace lockstep::cuda
