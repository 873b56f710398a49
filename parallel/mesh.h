#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "parallel/comm/metered_communicator.h"
#include "parallel/parameter.h"

namespace lockstep {

// Tensor x shard x replica x pipeline is the job; neighbouring ranks differ along the first, which
// talks most. Shard x replica are the data-parallel ranks (HSDP). For routed experts, those same
// ranks are seen as expert x expert_shard x expert_replica. Context is a run of them that shares
// each micro-batch. `all` is the whole job.
enum class Axis : uint8_t {
  tensor,
  shard,
  replica,
  pipeline,
  expert,
  expert_shard,
  expert_replica,
  context,
  all
};
constexpr size_t kAxisCount = 9;
constexpr std::array<std::string_view, kAxisCount> kAxisNames = {
    "tensor",       "shard",          "replica", "pipeline", "expert",
    "expert_shard", "expert_replica", "context", "all"};

// The two axes along which a flat parameter's gradient is summed: it is sharded over one, and
// repeated over the other.
struct DataAxes {
  Axis shard = Axis::shard;
  Axis replica = Axis::replica;
  int sources = 1;  // how many neighbouring data ranks' micro-batches reach it on one rank
};

// How a job's ranks are arranged.
struct MeshLayout {
  int tensor = 1;
  int shard = 1;
  int replica = 1;
  int pipeline = 1;
  int expert = 1;          // divides data()
  int context = 1;         // likewise
  std::vector<int> nodes;  // by rank: the number of its node. Empty for one node.

  int data() const { return shard * replica; }
  // How many micro-batches run at once.
  int batch_ranks() const { return data() / context; }
  int ranks() const { return tensor * data() * pipeline; }
  int size(Axis axis) const;
  DataAxes axes_of(const FlatParameter& flat) const;
  int node_of(int rank) const { return nodes.empty() ? 0 : nodes[rank]; }
  bool has_several_nodes() const;
  // The ranks that differ from `rank` along that axis alone, itself included, in the axis's order.
  std::vector<int> ranks_along(Axis axis, int rank) const;
  // The rank's place along that axis.
  int place_along(Axis axis, int rank) const;
  // By rank: a number that is the same for ranks which compute with the same weights, routed
  // experts aside.
  std::vector<int> model_parts() const;

 private:
  int stride(Axis axis) const;
  std::vector<int> ranks_by_place() const;
};

// One rank's view of a layout: a communicator along each axis, each of which counts what it sends.
class Mesh {
 public:
  // Collective. `connect` is asked only for groups of several ranks.
  Mesh(MeshLayout layout, int rank, Device& device, const Connect& connect);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  const MeshLayout& layout() const { return layout_; }

  Communicator& along(Axis axis) const { return *axes_[static_cast<size_t>(axis)]; }
  // The same ranks, for gradients, which then need not queue behind weights.
  Communicator& reducers(Axis axis) const;
  Communicator& tensor() const { return along(Axis::tensor); }
  Communicator& pipeline() const { return along(Axis::pipeline); }
  // Its ranks are the world's.
  Communicator& all() const { return along(Axis::all); }

  // By rank of this rank's group along the axis: the number of its node.
  std::vector<int> nodes_along(Axis axis) const;

  // Ranks with the same data rank work on the same tokens.
  int data_rank() const {
    return along(Axis::replica).rank() * layout_.shard + along(Axis::shard).rank();
  }
  int data_size() const { return layout_.data(); }
  // What decides a rank's rows: the context ranks of one batch rank share them.
  int batch_rank() const { return data_rank() / layout_.context; }
  int batch_ranks() const { return layout_.batch_ranks(); }
  TensorPart tensor_part() const { return {tensor().rank(), layout_.tensor}; }
  ExpertPart expert_part() const { return {along(Axis::expert).rank(), layout_.expert}; }

  // Since the mesh was made.
  Traffic sent(Axis axis) const { return sent_[static_cast<size_t>(axis)]; }
  Traffic sent() const;

  // Communicator::progress, along every axis.
  void progress();

 private:
  MeshLayout layout_;
  int rank_;
  std::array<Traffic, kAxisCount> sent_{};
  std::vector<std::unique_ptr<Communicator>> connections_;
  std::array<std::unique_ptr<Communicator>, kAxisCount> axes_;
  std::array<std::unique_ptr<Communicator>, kAxisCount> reducers_;  // where they are others
};

// One rank on its own, on any device.
std::unique_ptr<Mesh> make_single_mesh(Device& device);

}  // namespace lockstep
