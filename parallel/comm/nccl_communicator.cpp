#include "parallel/comm/nccl_communicator.h"

#include <cstdlib>
#include <string_view>

#include "core/error.h"

namespace lockstep {

bool may_share_gpu() {
  const char* value = std::getenv("LOCKSTEP_SHARE_GPU");  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace lockstep

#ifndef LOCKSTEP_HAS_NCCL

namespace lockstep {

std::string why_nccl_is_unusable() {
  return "this build has no NCCL, which several GPUs need; install it and build again";
}

Connect connect_by_nccl(World& /*world*/, Device& /*device*/) {
  fail("{}", why_nccl_is_unusable());
}

}  // namespace lockstep

#else

#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "core/integers.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/shared_library.h"

namespace lockstep {
namespace {

// Once about a thousand kernels queue behind a stuck collective, the driver blocks the host inside
// a launch, where no deadline applies. So the host never runs more than this many ops past one.
constexpr int64_t kMostOpsAhead = 256;
// Time for a rank that has failed to say why, before those it left waiting speak.
constexpr std::chrono::seconds kRemoteErrorGrace{5};

struct Nccl {
  static std::string file() { return "libnccl.so." + std::to_string(NCCL_MAJOR); }

  LOCKSTEP_IMPORT(ncclAllGather);
  LOCKSTEP_IMPORT(ncclAllReduce);
  LOCKSTEP_IMPORT(ncclCommAbort);
  LOCKSTEP_IMPORT(ncclCommGetAsyncError);
  LOCKSTEP_IMPORT(ncclCommInitRankConfig);
  LOCKSTEP_IMPORT(ncclGetErrorString);
  LOCKSTEP_IMPORT(ncclGetLastError);
  LOCKSTEP_IMPORT(ncclGetUniqueId);
  LOCKSTEP_IMPORT(ncclGetVersion);
  LOCKSTEP_IMPORT(ncclGroupEnd);
  LOCKSTEP_IMPORT(ncclGroupStart);
  LOCKSTEP_IMPORT(ncclRecv);
  LOCKSTEP_IMPORT(ncclReduceScatter);
  LOCKSTEP_IMPORT(ncclSend);
};

class NcclCommunicator;

// What the communicators of one rank share.
//
// NCCL deadlocks unless every GPU starts their kernels in one order, and the host's calls are in
// such an order. From 2.26 NCCL can keep it by itself, while kernels of different streams still
// overlap. Otherwise each call waits for the one before it to end.
struct Siblings {
  std::vector<const NcclCommunicator*> members;
  bool library_keeps_order = false;
  EventPtr last_end;
};

// Before NCCL's first call, which reads the environment. A value that the user set stays.
std::string default_variable(const char* name, const std::string& value) {
  // NOLINTBEGIN(concurrency-mt-unsafe): NCCL takes these settings in no other way.
  require(setenv(name, value.c_str(), 0) == 0, "cannot set {}", name);
  const char* now = std::getenv(name);
  // NOLINTEND(concurrency-mt-unsafe)
  return now != nullptr ? now : "";
}

bool ask_for_launch_order() {
  const bool asked = default_variable("NCCL_LAUNCH_ORDER_IMPLICIT", "1") == "1";
  int version = 0;
  require(Nccl().ncclGetVersion(&version) == ncclSuccess, "NCCL does not tell its version");
  return asked && version >= NCCL_VERSION(2, 26, 0);
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(World& world, const RankGroup& group, cuda::CudaDevice& device,
                   std::shared_ptr<Siblings> siblings)
      : world_(world),
        rank_(group.own),
        size_(narrow<int>(group.members.size())),
        device_(device),
        lane_(group.stream),
        stream_(device.native(lane_)),
        siblings_(std::move(siblings)) {
    ncclUniqueId id{};
    if (rank_ == 0) check(api_.ncclGetUniqueId(&id));
    const std::vector<std::string> ids = world.all_gather({id.internal, sizeof id.internal});
    ids[group.members.front()].copy(id.internal, sizeof id.internal);
    // Only a communicator that never blocks can be given up safely.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t made = nullptr;
    const ncclResult_t status = api_.ncclCommInitRankConfig(&made, size(), id, rank(), &config);
    comm_.reset(made);
    await_call(status);
    siblings_->members.push_back(this);
  }
  ~NcclCommunicator() override { std::erase(siblings_->members, this); }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  TransferPtr all_gather(const Tensor& rows, const EventPtr& ready) override {
    const View own = rows.row_range(rank(), 1);
    return run(ready, {rows}, [&] {
      return api_.ncclAllGather(own.data, rows.data, own.bytes(), ncclUint8, comm_.get(), stream_);
    });
  }

  bool prefers_reduce_scatter() const override { return true; }
  bool uses_rings() const override { return true; }
  TransferPtr reduce_scatter(const Tensor& rows, const EventPtr& ready) override {
    return run(ready, {rows}, [&] {
      return api_.ncclReduceScatter(rows.data, rows.row_range(rank(), 1).data, rows.cols,
                                    ncclFloat32, ncclSum, comm_.get(), stream_);
    });
  }

  TransferPtr all_reduce(const Tensor& values, const EventPtr& ready) override {
    return run(ready, {values}, [&] {
      return api_.ncclAllReduce(values.data, values.data, values.size(), ncclInt64, ncclSum,
                                comm_.get(), stream_);
    });
  }

  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr& ready) override {
    return run(ready, tensors_of(sends, receives), [&] {
      check(api_.ncclGroupStart());
      for (const P2POp& op : sends) pass(api_.ncclSend, op.values, op.peer);
      for (const P2POp& op : receives) pass(api_.ncclRecv, op.values, op.peer);
      return api_.ncclGroupEnd();
    });
  }

  void progress() override {
    world_.heartbeat();
    ++ops_;
    for (; !started_.empty() && started_.front().op + kMostOpsAhead < ops_; started_.pop_front()) {
      block_host(started_.front().end);
    }
  }

  void block_host(const EventPtr& event) override {
    // The event may lie behind any of them.
    const auto is_well = [](const NcclCommunicator* one) { return one->state() == ncclSuccess; };
    world_.wait_until(
        [&] { return std::ranges::all_of(siblings_->members, is_well) && event->reached(); });
  }

 private:
  struct Started {
    int64_t op;
    EventPtr end;
  };

  template <typename Call>
  TransferPtr run(const EventPtr& ready, std::vector<Tensor> held, const Call& call) {
    device_.wait(lane_, ready);
    if (siblings_->last_end) device_.wait(lane_, siblings_->last_end);
    await_call(call());
    const EventPtr end = device_.record(lane_);
    if (!siblings_->library_keeps_order) siblings_->last_end = end;
    started_.push_back({ops_, end});
    progress();
    return transfer_until(device_, end, std::move(held));
  }

  template <typename Call>
  void pass(Call send_or_receive, const View& values, int peer) {
    check(send_or_receive(values.data, values.bytes(), ncclUint8, peer, comm_.get(), stream_));
  }

  // A call's work is on the stream only once the communicator is no longer busy with it.
  void await_call(ncclResult_t status) {
    check(status);
    world_.wait_until([&] { return state() == ncclSuccess; });
  }

  ncclResult_t state() const {
    ncclResult_t current = ncclSuccess;
    check(api_.ncclCommGetAsyncError(comm_.get(), &current));
    check(current);
    return current;
  }

  void check(ncclResult_t status) const {
    if (status == ncclSuccess || status == ncclInProgress) return;
    if (status == ncclRemoteError) std::this_thread::sleep_for(kRemoteErrorGrace);
    fail("NCCL failed on rank {} ({}): {}. {}", world_.rank(), host_name(),
         api_.ncclGetErrorString(status), api_.ncclGetLastError(comm_.get()));
  }

  World& world_;
  int rank_;
  int size_;
  cuda::CudaDevice& device_;
  Stream lane_;
  cudaStream_t stream_;
  std::shared_ptr<Siblings> siblings_;
  Nccl api_;
  // Aborting, unlike destroying, waits for no other rank, and frees a stream that is stuck.
  std::unique_ptr<ncclComm, decltype(&ncclCommAbort)> comm_{nullptr, api_.ncclCommAbort};
  int64_t ops_ = 0;
  std::deque<Started> started_;
};

}  // namespace

std::string why_nccl_is_unusable() {
  try {
    const Nccl loaded;
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

Connect connect_by_nccl(World& world, Device& device) {
  // NCCL lets ranks share a GPU only if it takes them for different hosts.
  if (may_share_gpu()) default_variable("NCCL_HOSTID", fmt::format("rank-{}", world.rank()));
  const auto siblings = std::make_shared<Siblings>();
  siblings->library_keeps_order = ask_for_launch_order();
  return
      [&world, &gpu = dynamic_cast<cuda::CudaDevice&>(device), siblings](const RankGroup& group) {
        return std::make_unique<NcclCommunicator>(world, group, gpu, siblings);
      };
}

}  // namespace lockstep

#endif
