#include "core/error.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/cutlass.h"

// Each of these counts on those before it.
// clang-format off
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
// clang-format on

#include <type_traits>

namespace lockstep::cuda {
namespace {

using Bf16 = cutlass::bfloat16_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using Shapes = cutlass::gemm::GroupProblemShape<cute::Shape<int, int, int>>;

template <bool kPingpong, int kRows, int kCols, int kClusterRows, int kClusterCols>
struct Tiling {
  using Tile = cute::Shape<cute::Int<kRows>, cute::Int<kCols>, cute::_64>;
  using Cluster = cute::Shape<cute::Int<kClusterRows>, cute::Int<kClusterCols>, cute::_1>;
  using Mainloop =
      std::conditional_t<kPingpong, cutlass::gemm::KernelPtrArrayTmaWarpSpecializedPingpong,
                         cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>;
  using Epilogue =
      std::conditional_t<kPingpong, cutlass::epilogue::PtrArrayTmaWarpSpecializedPingpong,
                         cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>;
};

template <typename LayoutA, typename LayoutB, typename Out, typename Tiles>
struct GroupedGemm {
  // Only fp32 accumulates.
  using Addend = std::conditional_t<std::is_same_v<Out, float>, float, void>;
  static constexpr int kOutPack = 16 / sizeof(Out);
  static constexpr int kPack = 16 / sizeof(Bf16);

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, typename Tiles::Tile,
      typename Tiles::Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
      Addend, Rows*, kOutPack, Out, Rows*, kOutPack, typename Tiles::Epilogue,
      cutlass::epilogue::fusion::LinearCombination<Out, float, Addend>>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Bf16, LayoutA*, kPack, Bf16, LayoutB*,
      kPack, float, typename Tiles::Tile, typename Tiles::Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      typename Tiles::Mainloop>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<Shapes, Mainloop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
};

// CUTLASS's shapes and strides are tuples of the same integers as the table's.
template <typename Entry, typename Own>
void point_at(Entry*& theirs, Own* ours) {
  static_assert(sizeof(Entry) == sizeof(Own));
  theirs = static_cast<Entry*>(static_cast<void*>(ours));
}

template <typename Config>
void run(cudaStream_t stream, const Matmul& form, const GroupTable& table, void* workspace) {
  using Gemm = typename Config::Gemm;
  typename Gemm::Arguments args{};
  args.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
  args.problem_shape.num_groups = table.groups;
  point_at(args.problem_shape.problem_shapes, table.shapes);
  const auto& [a, b, out] = table.operands;
  point_at(args.mainloop.ptr_A, a.addresses);
  point_at(args.mainloop.dA, a.strides);
  point_at(args.mainloop.ptr_B, b.addresses);
  point_at(args.mainloop.dB, b.strides);
  point_at(args.epilogue.ptr_D, out.addresses);
  point_at(args.epilogue.dD, out.strides);
  if constexpr (!std::is_void_v<typename Config::Addend>) {
    point_at(args.epilogue.ptr_C, out.addresses);
    point_at(args.epilogue.dC, out.strides);
  }
  args.epilogue.thread.alpha = 1;
  args.epilogue.thread.beta = form.write == Write::accumulate ? 1 : 0;
  // Tiles follow each other along the shorter side, so that its operand stays in the cache.
  using Raster = decltype(args.scheduler.raster_order);
  const int64_t mean_rows = form.transpose_a ? form.out.rows : form.out.rows / table.groups;
  args.scheduler.raster_order = mean_rows < form.out.cols ? Raster::AlongM : Raster::AlongN;
  check(cudaGetDevice(&args.hw_info.device_id), "find the current GPU");
  check(cudaDeviceGetAttribute(&args.hw_info.sm_count, cudaDevAttrMultiProcessorCount,
                               args.hw_info.device_id),
        "count the GPU's multiprocessors");
  require(Gemm::get_workspace_size(args) <= kCutlassWorkspaceBytes,
          "CUTLASS's workspace is too small for {} multiprocessors", args.hw_info.sm_count);
  const cutlass::Status status = Gemm().run(args, workspace, stream);
  require(status == cutlass::Status::kSuccess, "CUTLASS could not run a grouped matmul: {}",
          cutlass::cutlassGetStatusString(status));
}

}  // namespace

bool has_cutlass() { return true; }

void cutlass_grouped_matmul(cudaStream_t stream, const Matmul& form, const GroupTable& table,
                            void* workspace) {
  using Tiles = Tiling<true, 128, 128, 1, 2>;
  if (form.transpose_a) {
    run<GroupedGemm<Columns, Rows, float, Tiles>>(stream, form, table, workspace);
  } else if (form.transpose_b) {
    run<GroupedGemm<Rows, Columns, Bf16, Tiles>>(stream, form, table, workspace);
  } else {
    run<GroupedGemm<Rows, Rows, Bf16, Tiles>>(stream, form, table, workspace);
  }
}

}  // namespace lockstep::cuda
