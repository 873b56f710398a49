#include "kernels/cuda/launchers.h"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/threads.cuh"

namespace lockstep::cuda {
namespace {

// Rows of one id that a thread fetches at once: a common token has hundreds.
constexpr int kRowsInFlight = 8;

template <typename T>
__global__ void __launch_bounds__(kBlock)
    embedding_forward_kernel(const View table, const int32_t* ids, const View out) {
  const auto [row, col] = place_of_pack<kPack<T>>(thread_in_grid(), out.cols);
  if (row >= out.rows) return;
  store_pack(row_of<T>(out, row), col, out.cols,
             load_pack(row_of<T>(table, ids[row]), col, out.cols));
}

// Only the threads at the first of an id's sorted tokens work: they add all its rows, in order.
template <typename T>
__global__ void __launch_bounds__(kBlock)
    embedding_backward_kernel(const View dout, const int32_t* ids, const int32_t* order,
                              const View dtable) {
  const int64_t cols = dout.cols;
  const auto [begin, col] = place_of_pack<kPack<T>>(thread_in_grid(), cols);
  if (begin >= dout.rows) return;
  const int32_t id = ids[order[begin]];
  if (begin > 0 && ids[order[begin - 1]] == id) return;

  auto sum = unpack(load_pack<float, kPack<T>>(row_of<float>(dtable, id), col, cols));
  bool more = true;
  for (int64_t first = begin; more; first += kRowsInFlight) {
    int32_t tokens[kRowsInFlight];
    bool in_run[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      tokens[i] = order[std::min(first + i, dout.rows - 1)];
      in_run[i] = (ids[tokens[i]] == id) & (first + i < dout.rows);
    }
    Pack<T> rows[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      rows[i] = load_pack(row_of<T>(dout, tokens[i]), col, in_run[i] ? cols : 0);
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (in_run[i]) add_pack(sum, rows[i]);
    }
    more = in_run[kRowsInFlight - 1];
  }
  store_floats(row_of<float>(dtable, id), col, cols, sum);
}

}  // namespace

void embedding_forward(const LaunchContext& context, const View& table, const View& ids,
                       const View& out) {
  with_element_type(out.dtype, [&]<typename T>(T) {
    launch_threads(context, embedding_forward_kernel<T>, count_packs<kPack<T>>(out.rows, out.cols),
                   table, ids.as<int32_t>(), out);
  });
}

void embedding_backward(const LaunchContext& context, const View& dout, const View& ids,
                        const View& order, const View& dtable) {
  with_element_type(dout.dtype, [&]<typename T>(T) {
    launch_threads(context, embedding_backward_kernel<T>,
                   count_packs<kPack<T>>(dout.rows, dout.cols), dout, ids.as<int32_t>(),
                   order.as<int32_t>(), dtable);
  });
}

}  // namespace lockstep::cuda
