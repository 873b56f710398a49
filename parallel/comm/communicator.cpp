#include "parallel/comm/communicator.h"

#include "core/error.h"

namespace lockstep {
namespace {

// With one rank every collective leaves its tensors as they are, so all that remains is to wait
// for them to be ready.
class SingleCommunicator final : public Communicator {
 public:
  explicit SingleCommunicator(Device& device) : device_(device) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  TransferPtr all_gather(const Tensor& rows, const EventPtr& ready) override {
    return transfer_until(device_, ready, {rows});
  }
  bool prefers_reduce_scatter() const override { return false; }
  TransferPtr reduce_scatter(const Tensor& /*rows*/, const EventPtr& /*ready*/) override {
    return nullptr;
  }
  TransferPtr all_reduce(const Tensor& values, const EventPtr& ready) override {
    return transfer_until(device_, ready, {values});
  }
  TransferPtr exchange(const std::vector<P2POp>& sends, const std::vector<P2POp>& receives,
                       const EventPtr& ready) override {
    require(sends.empty() && receives.empty(), "a lone rank has no other to exchange with");
    return transfer_until(device_, ready, {});
  }
  void progress() override {}
  void block_host(const EventPtr& event) override { event->block_host(); }

 private:
  Device& device_;
};

}  // namespace

std::vector<Tensor> tensors_of(const std::vector<P2POp>& sends,
                               const std::vector<P2POp>& receives) {
  std::vector<Tensor> tensors;
  tensors.reserve(sends.size() + receives.size());
  for (const P2POp& op : sends) tensors.push_back(op.values);
  for (const P2POp& op : receives) tensors.push_back(op.values);
  return tensors;
}

// Peers in rotated order, so that no rank is everyone's first.
TransferPtr Communicator::all_to_all(const Tensor& outgoing, const Tensor& incoming, int senders,
                                     const EventPtr& ready) {
  std::vector<P2POp> sends;
  std::vector<P2POp> receives;
  for (int distance = 1; distance < size(); ++distance) {
    const int ahead = (rank() + distance) % size();
    const int behind = (rank() + size() - distance) % size();
    if (rank() < senders) sends.push_back({ahead, outgoing.row_range(ahead, 1)});
    if (behind < senders) receives.push_back({behind, incoming.row_range(behind, 1)});
  }
  return exchange(sends, receives, ready);
}

std::unique_ptr<Communicator> make_single_communicator(Device& device) {
  return std::make_unique<SingleCommunicator>(device);
}

}  // namespace lockstep
