#include "plan/counting_communicator.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

class CountingCommunicator final : public Communicator {
 public:
  CountingCommunicator(const RankGroup& group, const MeshLayout& layout, const Hardware& hardware,
                       Device& device, double& seconds)
      : own_(group.own), hardware_(hardware), device_(device), seconds_(seconds) {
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
    if (!sends.empty()) take(1, near_bytes, far_bytes);
    return transfer_until(device_, ready, tensors_of(sends, receives));
  }

  void progress() override {}
  void block_host(const EventPtr& /*event*/) override {}

 private:
  // The data leaves each node once, shared among the network links of its ranks.
  TransferPtr round_a_ring(const Tensor& rows, const EventPtr& ready) {
    const double bytes = static_cast<double>(rows.bytes()) / size() * (size() - 1);
    take(size() - 1, bytes, far_ > 0 ? bytes / near_ : 0);
    return transfer_until(device_, ready, {rows});
  }

  void take(int hops, double near_bytes, double far_bytes) {
    seconds_ += hops * hardware_.hop_seconds +
                std::max(near_bytes / hardware_.link_rate, far_bytes / hardware_.network_rate);
  }

  int own_;
  const Hardware& hardware_;
  Device& device_;
  double& seconds_;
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
    return std::make_unique<CountingCommunicator>(
        group, layout, hardware, device, is_exposed ? work.tensor_seconds : work.overlap_seconds);
  };
}

}  // namespace lockstep
