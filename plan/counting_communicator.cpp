#include "plan/counting_communicator.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep {
namespace {

// On a GPU, kernels that are given before finish() run meanwhile, and only the rest is waited for.
class AwaitedTransfer final : public Transfer {
 public:
  AwaitedTransfer(Work& work, double end, std::vector<Tensor> held)
      : work_(work), end_(end), held_(std::move(held)) {}
  void finish() override {
    work_.tensor_seconds += std::max(0.0, end_ - work_.kernel_seconds - work_.tensor_seconds);
  }

 private:
  Work& work_;
  double end_;
  std::vector<Tensor> held_;
};

class CountingCommunicator final : public Communicator {
 public:
  CountingCommunicator(const RankGroup& group, const MeshLayout& layout, const Hardware& hardware,
                       Device& device, Work& work, bool is_exposed)
      : own_(group.own),
        hardware_(hardware),
        device_(device),
        work_(work),
        is_exposed_(is_exposed) {
    const int node = layout.node_of(group.members[group.own]);
    for (const int member : group.members) is_near_.push_back(layout.node_of(member) == node);
    near_ = static_cast<double>(std::ranges::count(is_near_, true));
    far_ = static_cast<double>(is_near_.size()) - near_;
  }

  int rank() const override { return own_; }
  int size() const override { return static_cast<int>(is_near_.size()); }

  TransferPtr all_gather(const Tensor& rows, const EventPtr& ready) override {
    return uses_rings() ? round_a_ring(rows, ready) : all_to_all(rows, rows, size(), ready);
  }
  TransferPtr reduce_scatter(const Tensor& rows, const EventPtr& ready) override {
    return prefers_reduce_scatter() ? round_a_ring(rows, ready) : nullptr;
  }
  bool prefers_reduce_scatter() const override { return hardware_.is_gpu; }
  bool uses_rings() const override { return hardware_.is_gpu; }
  TransferPtr all_reduce(const Tensor& values, const EventPtr& ready) override {
    return transfer_until(device_, ready, {values});
  }

  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr& ready) override {
    double near_bytes = 0;
    double far_bytes = 0;
    for (const auto& [peer, values] : sends) {
      (is_near_[peer] ? near_bytes : far_bytes) += static_cast<double>(values.bytes());
    }
    return take(sends.empty() ? 0 : 1, near_bytes, far_bytes, ready, tensors_of(sends, receives));
  }

  void progress() override {}
  void block_host(const EventPtr& /*event*/) override {}

 private:
  // The data leaves each node once, shared among the network links of its ranks.
  TransferPtr round_a_ring(const Tensor& rows, const EventPtr& ready) {
    const double bytes = static_cast<double>(rows.bytes()) / size() * (size() - 1);
    return take(size() - 1, bytes, far_ > 0 ? bytes / near_ : 0, ready, {rows});
  }

  TransferPtr take(int hops, double near_bytes, double far_bytes, const EventPtr& ready,
                   std::vector<Tensor> held) {
    const double seconds =
        hops * hardware_.hop_seconds +
        std::max(near_bytes / hardware_.link_rate, far_bytes / hardware_.network_rate);
    if (is_exposed_ && hardware_.is_gpu) {
      double& end = work_.tensor_busy_until;
      end = std::max(end, work_.kernel_seconds + work_.tensor_seconds) + seconds;
      return std::make_unique<AwaitedTransfer>(work_, end, std::move(held));
    }
    (is_exposed_ ? work_.tensor_seconds : work_.overlap_seconds) += seconds;
    return transfer_until(device_, ready, std::move(held));
  }

  int own_;
  const Hardware& hardware_;
  Device& device_;
  Work& work_;
  bool is_exposed_;            // the compute stream soon needs what it sends
  std::vector<bool> is_near_;  // by member: on this rank's node
  double near_ = 0;
  double far_ = 0;
};

}  // namespace

Connect connect_to_nobody(const MeshLayout& layout, const Hardware& hardware, Device& device,
                          Work& work) {
  return [&](const RankGroup& group) {
    const auto lies_along = [&](Axis axis) {
      return group.members == layout.ranks_along(axis, group.members.front());
    };
    // Experts' rows share the tensor group's stream. So do a context group's keys, which overlap.
    const bool is_exposed =
        lies_along(Axis::tensor) || (group.stream == Stream::tensor && lies_along(Axis::expert));
    return std::make_unique<CountingCommunicator>(group, layout, hardware, device, work,
                                                  is_exposed);
  };
}

}  // namespace lockstep
