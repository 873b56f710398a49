#include "parallel/comm/metered_communicator.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

// Times the wait for a transfer: communication that no compute hides.
class TimedTransfer final : public Transfer {
 public:
  TimedTransfer(Device& device, TransferPtr inner) : device_(device), inner_(std::move(inner)) {}
  void finish() override {
    const ProfileRange range(device_, "communication", Phase::communication);
    inner_->finish();
  }

 private:
  Device& device_;
  TransferPtr inner_;
};

class MeteredCommunicator final : public Communicator {
 public:
  MeteredCommunicator(Communicator& inner, std::vector<bool> is_remote, Device& device,
                      Traffic& sent)
      : inner_(inner), is_remote_(std::move(is_remote)), device_(device), sent_(sent) {}

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }

  TransferPtr all_gather(const Tensor& rows, const EventPtr& ready) override {
    count_collective(rows.bytes() / size());
    return timed(inner_.all_gather(rows, ready));
  }
  TransferPtr reduce_scatter(const Tensor& rows, const EventPtr& ready) override {
    TransferPtr transfer = inner_.reduce_scatter(rows, ready);
    if (transfer) count_collective(rows.bytes() / size());
    return timed(std::move(transfer));
  }
  bool prefers_reduce_scatter() const override { return inner_.prefers_reduce_scatter(); }
  bool uses_rings() const override { return inner_.uses_rings(); }
  // As a reduce-scatter and an all-gather.
  TransferPtr all_reduce(const Tensor& values, const EventPtr& ready) override {
    count_collective(2 * values.bytes() / size());
    return timed(inner_.all_reduce(values, ready));
  }
  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr& ready) override {
    for (const P2POp& op : sends) count(op.peer, op.values.bytes());
    return timed(inner_.exchange(sends, receives, ready));
  }
  void progress() override { inner_.progress(); }
  void block_host(const EventPtr& event) override { inner_.block_host(event); }

 private:
  void count(int peer, int64_t bytes) {
    sent_.bytes += bytes;
    if (is_remote_[peer]) sent_.between_nodes += bytes;
  }
  void count_collective(int64_t row_bytes) {
    if (!uses_rings()) {
      for (int peer = 0; peer < size(); ++peer) {
        if (peer != rank()) count(peer, row_bytes);
      }
      return;
    }
    const int64_t bytes = row_bytes * (size() - 1);
    const int64_t near = std::ranges::count(is_remote_, false);
    sent_.bytes += bytes;
    if (near < size()) sent_.between_nodes += bytes / near;
  }
  TransferPtr timed(TransferPtr transfer) const {
    if (!transfer || size() == 1) return transfer;
    return std::make_unique<TimedTransfer>(device_, std::move(transfer));
  }

  Communicator& inner_;
  std::vector<bool> is_remote_;  // by peer
  Device& device_;
  Traffic& sent_;
};

}  // namespace

std::unique_ptr<Communicator> make_metered_communicator(Communicator& inner,
                                                        std::vector<bool> is_remote, Device& device,
                                                        Traffic& sent) {
  return std::make_unique<MeteredCommunicator>(inner, std::move(is_remote), device, sent);
}

}  // namespace lockstep
