#include "parallel/mesh.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "core/error.h"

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

// Counts the bytes that go through a communicator, and times the waits for them.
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
  TransferPtr all_to_all(const Tensor& outgoing, const Tensor& incoming, int senders,
                         const EventPtr& ready) override {
    if (rank() < senders) count_for_each_peer(outgoing.bytes() / size());
    return timed(inner_.all_to_all(outgoing, incoming, senders, ready));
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
  void count_for_each_peer(int64_t bytes) {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank()) count(peer, bytes);
    }
  }
  void count_collective(int64_t row_bytes) {
    if (!uses_rings()) {
      count_for_each_peer(row_bytes);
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

// Node by node, however the launcher dealt the ranks out, so that neighbours share a node.
std::vector<int> MeshLayout::ranks_by_place() const {
  std::vector<int> order(ranks());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int rank) { return node_of(rank); });
  return order;
}

bool MeshLayout::has_several_nodes() const {
  return std::ranges::adjacent_find(nodes, std::not_equal_to()) != nodes.end();
}

std::vector<int> MeshLayout::ranks_along(Axis axis, int rank) const {
  std::vector<int> order = ranks_by_place();
  if (axis == Axis::all) {
    std::ranges::sort(order);
    return order;
  }
  const std::array sizes = {tensor, shard, replica, pipeline};
  const auto index = static_cast<int>(axis);
  const int stride = std::accumulate(sizes.begin(), sizes.begin() + index, 1, std::multiplies());
  const auto place = static_cast<int>(std::ranges::find(order, rank) - order.begin());
  const int first = place - place / stride % sizes[index] * stride;
  std::vector<int> members(sizes[index]);
  for (int member = 0; member < sizes[index]; ++member) {
    members[member] = order[first + member * stride];
  }
  return members;
}

int MeshLayout::place_along(Axis axis, int rank) const {
  const std::vector<int> members = ranks_along(axis, rank);
  return static_cast<int>(std::ranges::find(members, rank) - members.begin());
}

std::vector<int> MeshLayout::model_parts() const {
  const std::vector<int> order = ranks_by_place();
  std::vector<int> parts(order.size());
  for (int place = 0; place < ranks(); ++place) {
    parts[order[place]] = place / (tensor * data()) * tensor + place % tensor;
  }
  return parts;
}

Mesh::Mesh(MeshLayout layout, int rank, Device& device, const Connect& connect)
    : layout_(std::move(layout)), rank_(rank) {
  require(rank >= 0 && rank < layout_.ranks(), "a mesh of {} ranks has no rank {}", layout_.ranks(),
          rank);
  // A library runs one communicator's calls one after another, so each stream needs its own.
  std::map<std::pair<std::vector<int>, Stream>, Communicator*> made;
  const auto metered = [&](Axis axis, Stream stream) {
    if (device.is_host()) stream = Stream::reduction;
    const std::vector<int> members = layout_.ranks_along(axis, rank);
    Communicator*& connection = made[{members, stream}];
    if (connection == nullptr) {
      connections_.push_back(members.size() == 1
                                 ? make_single_communicator(device)
                                 : connect({members, layout_.place_along(axis, rank), stream}));
      connection = connections_.back().get();
    }
    std::vector<bool> is_remote;
    for (const int node : nodes_along(axis)) is_remote.push_back(node != layout_.node_of(rank));
    return std::make_unique<MeteredCommunicator>(*connection, std::move(is_remote), device,
                                                 sent_[static_cast<size_t>(axis)]);
  };
  axes_ = {metered(Axis::tensor, Stream::tensor), metered(Axis::shard, Stream::gather),
           metered(Axis::replica, Stream::reduction), metered(Axis::pipeline, Stream::pipeline),
           metered(Axis::all, Stream::reduction)};
  shard_reducers_ = metered(Axis::shard, Stream::reduction);
}

std::vector<int> Mesh::nodes_along(Axis axis) const {
  std::vector<int> nodes = layout_.ranks_along(axis, rank_);
  for (int& member : nodes) member = layout_.node_of(member);
  return nodes;
}

Traffic Mesh::sent() const { return std::accumulate(sent_.begin(), sent_.end(), Traffic{}); }

void Mesh::progress() {
  for (const auto& connection : connections_) connection->progress();
}

std::unique_ptr<Mesh> make_single_mesh(Device& device) {
  return std::make_unique<Mesh>(MeshLayout{}, 0, device, nullptr);
}

}  // namespace lockstep
