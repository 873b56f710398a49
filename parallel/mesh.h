#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "parallel/comm/communicator.h"
#include "parallel/parameter.h"

namespace lockstep {

// In the order in which they run through the ranks: neighbours differ along the first, which talks
// most. Data parallelism is shard x replica. `all` is the whole job.
enum class Axis : uint8_t { tensor, shard, replica, pipeline, all };
constexpr size_t kAxisCount = 5;
constexpr std::array<std::string_view, kAxisCount> kAxisNames = {"tensor", "shard", "replica",
                                                                 "pipeline", "all"};

// How a job's ranks are arranged.
struct MeshLayout {
  int tensor = 1;
  int shard = 1;
  int replica = 1;
  int pipeline = 1;
  std::vector<int> nodes;  // by rank: the number of its node. Empty for one node.

  int data() const { return shard * replica; }
  int ranks() const { return tensor * data() * pipeline; }
  int node_of(int rank) const { return nodes.empty() ? 0 : nodes[rank]; }
  bool has_several_nodes() const;
  // The ranks that differ from `rank` along that axis alone, itself included, in the axis's order.
  std::vector<int> ranks_along(Axis axis, int rank) const;
  // The rank's place along that axis.
  int place_along(Axis axis, int rank) const;
  // By rank: a number that is the same for ranks which compute with the same weights.
  std::vector<int> model_parts() const;

 private:
  std::vector<int> ranks_by_place() const;
};

// Bytes that a rank has sent, those that it relayed included. A ring leaves each node once, and the
// node's ranks take equal parts in that.
struct Traffic {
  int64_t bytes = 0;
  int64_t between_nodes = 0;  // a part of the above

  bool operator==(const Traffic&) const = default;
  Traffic operator+(const Traffic& other) const {
    return {bytes + other.bytes, between_nodes + other.between_nodes};
  }
  Traffic operator-(const Traffic& other) const {
    return {bytes - other.bytes, between_nodes - other.between_nodes};
  }
};

// One rank's view of a layout: a communicator along each axis, each of which counts what it sends.
class Mesh {
 public:
  // Collective. `connect` is asked only for groups of several ranks.
  Mesh(MeshLayout layout, int rank, Device& device, const Connect& connect);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  const MeshLayout& layout() const { return layout_; }

  Communicator& tensor() const { return along(Axis::tensor); }
  Communicator& shard() const { return along(Axis::shard); }
  // The same ranks again, so that gradients need not queue behind weights.
  Communicator& shard_reducers() const { return *shard_reducers_; }
  Communicator& replica() const { return along(Axis::replica); }
  Communicator& pipeline() const { return along(Axis::pipeline); }
  // Its ranks are the world's.
  Communicator& all() const { return along(Axis::all); }

  // By rank of this rank's group along the axis: the number of its node.
  std::vector<int> nodes_along(Axis axis) const;

  // What decides a rank's rows. Ranks with the same data rank work on the same micro-batches.
  int data_rank() const { return replica().rank() * layout_.shard + shard().rank(); }
  int data_size() const { return layout_.data(); }
  TensorPart tensor_part() const { return {tensor().rank(), layout_.tensor}; }

  // Since the mesh was made.
  Traffic sent(Axis axis) const { return sent_[static_cast<size_t>(axis)]; }
  Traffic sent() const;

  // Communicator::progress, along every axis.
  void progress();

 private:
  Communicator& along(Axis axis) const { return *axes_[static_cast<size_t>(axis)]; }

  MeshLayout layout_;
  int rank_;
  std::array<Traffic, kAxisCount> sent_{};
  std::vector<std::unique_ptr<Communicator>> connections_;
  std::array<std::unique_ptr<Communicator>, kAxisCount> axes_;
  std::unique_ptr<Communicator> shard_reducers_;
};

// One rank on its own, on any device.
std::unique_ptr<Mesh> make_single_mesh(Device& device);

}  // namespace lockstep
