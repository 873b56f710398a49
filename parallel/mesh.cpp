#include "parallel/mesh.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace lockstep {
namespace {

// Activations, weights and gradients each have a stream, so that none queues behind another.
Stream stream_of(Axis axis) {
  if (axis == Axis::tensor || axis == Axis::expert || axis == Axis::context) return Stream::tensor;
  if (axis == Axis::shard || axis == Axis::expert_shard) return Stream::gather;
  return axis == Axis::pipeline ? Stream::pipeline : Stream::reduction;
}

}  // namespace

int MeshLayout::size(Axis axis) const {
  // Experts are sharded over those ranks of a shard group that have the same ones.
  const int expert_shard = shard / std::gcd(shard, expert);
  const std::array<int, kAxisCount> sizes = {
      tensor,  shard,  replica, pipeline, expert, expert_shard, data() / (expert * expert_shard),
      context, ranks()};
  return sizes[static_cast<size_t>(axis)];
}

// How many places apart neighbours along the axis are.
int MeshLayout::stride(Axis axis) const {
  if (axis == Axis::context) return tensor;
  const int first = static_cast<int>(axis < Axis::expert ? Axis::tensor : Axis::expert);
  int result = axis < Axis::expert ? 1 : tensor;
  for (int inner = first; inner < static_cast<int>(axis); ++inner)
    result *= size(static_cast<Axis>(inner));
  return result;
}

DataAxes MeshLayout::axes_of(const FlatParameter& flat) const {
  if (!flat.expert || expert == 1) return {};
  return {Axis::expert_shard, Axis::expert_replica, expert};
}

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
  const int step = stride(axis);
  std::vector<int> members(size(axis));
  const auto place = static_cast<int>(std::ranges::find(order, rank) - order.begin());
  const int first = place - place / step % size(axis) * step;
  for (int member = 0; member < size(axis); ++member)
    members[member] = order[first + member * step];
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
    return make_metered_communicator(*connection, std::move(is_remote), device,
                                     sent_[static_cast<size_t>(axis)]);
  };
  for (size_t index = 0; index < kAxisCount; ++index) {
    const auto axis = static_cast<Axis>(index);
    axes_[index] = metered(axis, stream_of(axis));
    if (stream_of(axis) == Stream::gather) reducers_[index] = metered(axis, Stream::reduction);
  }
}

Communicator& Mesh::reducers(Axis axis) const {
  const auto& own = reducers_[static_cast<size_t>(axis)];
  return own ? *own : along(axis);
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
