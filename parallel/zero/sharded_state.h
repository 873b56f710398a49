#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "autograd/weight.h"
#include "kernels/backend.h"
#include "parallel/mesh.h"
#include "parallel/options.h"
#include "parallel/parameter.h"

namespace lockstep {

// What a pipeline stage has to do with a flat parameter.
enum class StageOwnership : uint8_t {
  alone,
  absent,       // other stages have it
  tied_first,   // the first and the last stage each have a copy, and this is the first
  tied_second,  // its copy is in no file and no norm
};

// What this rank keeps of one flat parameter, which is padded and cut into one row for each rank
// of its shard axis. Each tensor here has either all the rows or only this rank's. An absent one
// has no tensors, and a frozen one only weights. A buffer is one row, which is also its masters.
struct ShardedParameter {
  FlatParameter layout;
  StageOwnership ownership = StageOwnership::alone;
  DataAxes axes;
  Communicator* shards = nullptr;  // along axes.shard: the ranks that share one sharded copy
  Communicator* replicas = nullptr;
  int64_t shard_size = 0;   // in bytes if it is quantized
  int64_t buffer_size = 0;  // at least that: see ShardedState::passing_rows
  Tensor weights;           // in the training precision; sharded at stage 3
  Tensor gradients;         // fp32 sums; sharded from stage 2
  Tensor masters;  // fp32; sharded from stage 1. In fp32, the weights' own memory if it can be.
  bool masters_are_weights = false;
  TransferPtr arrival;  // brings the weights up to date
  WeightBuffer buffer;  // what the model sees

  // What shard_size would be with so many elements, as on another tensor rank.
  int64_t shard_size_for(int64_t elements) const;
  bool is_trained() const { return static_cast<bool>(gradients); }
  bool is_whole(const View& rows) const { return layout.buffer || rows.rows == shards->size(); }
  // Whole and on the device: the model can work on it where it lies.
  bool is_usable(const View& rows) const { return is_whole(rows) && rows.place == Place::device; }
  // The place of this rank's row among all the rows.
  int own_index() const { return layout.buffer ? 0 : shards->rank(); }
  Tensor own_row(const Tensor& rows) const {
    return is_whole(rows) ? rows.row_range(own_index(), 1) : rows;
  }
};

// Which of this rank's elements a list of shards covers.
enum class ShardExtent : uint8_t {
  updated,  // all that it updates: at stage 0, everything
  unique,   // its own share, so that the ranks together have each element once; it may be empty
};

// Gives elements [first, first + values.size()) of a parameter's slice, in row-major order.
using ReadElements =
    std::function<void(const Parameter& parameter, int64_t first, std::span<float> values)>;

// The resident weights, gradient sums and masters of a model. The ZeRO stages and offload are only
// a choice of which rows stay, and where.
class ShardedState {
 public:
  // `ownerships` is by flat parameter; without it, this rank has them all.
  ShardedState(std::vector<FlatParameter> layouts, DType precision, const ParallelOptions& options,
               Backend& backend, Mesh& mesh, std::span<const StageOwnership> ownerships = {});
  ShardedState(const ShardedState&) = delete;
  ShardedState& operator=(const ShardedState&) = delete;

  Backend& backend() const { return backend_; }
  Mesh& mesh() const { return mesh_; }
  const ParallelOptions& options() const { return options_; }
  DType precision() const { return precision_; }
  std::vector<ShardedParameter>& flats() { return flats_; }
  const std::vector<ShardedParameter>& flats() const { return flats_; }
  // What the model sees of each.
  std::vector<WeightBuffer*> buffers() {
    std::vector<WeightBuffer*> all;
    all.reserve(flats_.size());
    for (ShardedParameter& flat : flats_) all.push_back(&flat.buffer);
    return all;
  }

  // The rows that the flat parameter's masters cover.
  Tensor updated_rows(const ShardedParameter& flat, const Tensor& rows) const;
  // Where those begin in the flat parameter.
  int64_t first_updated(const ShardedParameter& flat) const;

  // How many neighbouring ranks of the tensor group hold the same elements of the parameter.
  int copies_of(const Parameter& parameter) const;
  // Whether this is the copy that files and norms take, of all along the tensor and pipeline axes.
  bool has_first_copy(const ShardedParameter& flat, const Parameter& parameter) const;

  // Device memory for rows of the flat parameter while they travel. Flat parameters of like size
  // take buffers of one size, so that each can reuse the others'.
  Tensor passing_rows(const ShardedParameter& flat, DType dtype, int64_t rows) const;

  // Appends the parameters' parts of a tensor, if it is one, laid out as the flat's masters.
  void add_shards(const ShardedParameter& flat, const Tensor& like_masters, ShardExtent extent,
                  std::vector<ParameterShard>& shards) const;

  // Collective: fills the weights of the frozen flat parameters. Each rank reads its own row,
  // through a small buffer, and no fp32 copy is made on the device.
  void fill_frozen(const ReadElements& read);

  int64_t bytes(Place place) const;

  // Call before the state is dropped, unless an error is ending the job.
  void wait_for_weights();

 private:
  void allocate(ShardedParameter& flat) const;
  void read_own_row(const ShardedParameter& flat, const ReadElements& read) const;

  Backend& backend_;
  Mesh& mesh_;
  ParallelOptions options_;
  DType precision_;
  std::vector<ShardedParameter> flats_;
};

}  // namespace lockstep
