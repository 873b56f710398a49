#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/staging.h"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

// For either 16-bit type.
__global__ void __launch_bounds__(kBlock) copy_rows_kernel(const View from, const View to) {
  const auto [row, col] = place_of_pack<kPack<__half>>(thread_in_grid(), to.cols);
  if (row >= to.rows) return;
  store_pack(row_of<__half>(to, row), col, to.cols,
             load_pack(row_of<__half>(from, row), col, to.cols));
}

}  // namespace

void copy_rows(const LaunchContext& context, const View& from, const View& to) {
  launch_threads(context, copy_rows_kernel, count_packs<kPack<__half>>(to.rows, to.cols), from, to);
}

}  // namespace lockstep::cuda
