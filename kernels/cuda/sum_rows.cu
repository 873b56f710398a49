#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

// From this many rows on, one thread a column would spend its time waiting for memory.
constexpr int64_t kTallRows = 64;
constexpr int kStripPacks = 4;
constexpr int kPacksInFlight = 4;
constexpr int kPassRows = kBlock / kStripPacks;
constexpr int kTileRows = kPacksInFlight * kPassRows;

// Adding to it leaves every value as it is, even a zero's sign.
constexpr float kNothing = -0.0F;

template <typename T>
__global__ void __launch_bounds__(kBlock)
    sum_few_rows_kernel(const View rows, float* sum, Write write) {
  const int64_t col = thread_in_grid() * kPack<T>;
  Floats<kPack<T>> total;
#pragma unroll
  for (float& value : total.values) value = kNothing;
  if (write == Write::accumulate) total = unpack(load_pack<float, kPack<T>>(sum, col, rows.cols));
  for (int64_t row = 0; row < rows.rows; ++row) {
    add_pack(total, load_pack(row_of<T>(rows, row), col, rows.cols));
  }
  store_floats(sum, col, rows.cols, total);
}

// The additions must stay in order, but not the loads: the whole block fetches the next tile of a
// narrow strip while one thread a column adds up the last.
template <typename T>
__global__ void __launch_bounds__(kBlock)
    sum_many_rows_kernel(const View rows, float* sum, Write write) {
  constexpr int kStrip = kStripPacks * kPack<T>;
  __shared__ __align__(16) float tile[kTileRows][kStrip];
  const int64_t first_col = int64_t{blockIdx.x} * kStrip;
  const int pack_row = thread_in_block() / kStripPacks;
  const int pack_col = thread_in_block() % kStripPacks * kPack<T>;
  const int64_t col = first_col + threadIdx.x;
  const bool adds = thread_in_block() < kStrip && col < rows.cols;

  Pack<T> packs[kPacksInFlight] = {};
  const auto fetch = [&](int64_t first_row) {
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) {
      const int64_t row = first_row + int64_t{i} * kPassRows + pack_row;
      if (row < rows.rows)
        packs[i] = load_pack(row_of<T>(rows, row), first_col + pack_col, rows.cols);
    }
  };
  fetch(0);
  float total = adds && write == Write::accumulate ? sum[col] : kNothing;
  for (int64_t first_row = 0; first_row < rows.rows; first_row += kTileRows) {
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) {
      store_floats(tile[i * kPassRows + pack_row], pack_col, kStrip, unpack(packs[i]));
    }
    __syncthreads();
    fetch(first_row + kTileRows);
    const int count =
        adds ? static_cast<int>(std::min<int64_t>(kTileRows, rows.rows - first_row)) : 0;
#pragma unroll 16
    for (int row = 0; row < count; ++row) total += tile[row][threadIdx.x];
    __syncthreads();
  }
  if (adds) sum[col] = total;
}

}  // namespace

void sum_rows(const LaunchContext& context, const View& rows, const View& sum, Write write) {
  with_element_type(rows.dtype, [&]<typename T>(T) {
    const int64_t packs = ceil_div(rows.cols, kPack<T>);
    if (rows.rows < kTallRows) {
      launch_threads(context, sum_few_rows_kernel<T>, packs, rows, sum.as<float>(), write);
    } else {
      launch_blocks(context, sum_many_rows_kernel<T>, ceil_div(packs, kStripPacks), kBlock, rows,
                    sum.as<float>(), write);
    }
  });
}

}  // namespace lockstep::cuda
