#pragma once

#include <cstdint>
#include <vector>

#include "autograd/weight.h"
#include "kernels/backend.h"
#include "parallel/communicator.h"
#include "parallel/options.h"
#include "parallel/parameter.h"

namespace lockstep {

// What this rank keeps of one group. The group's flat buffer is padded and cut into one row a rank;
// each tensor here has either all the rows or only this rank's.
struct ShardedGroup {
  ParameterGroup layout;
  int64_t shard_size = 0;
  int64_t buffer_size = 0;  // at least that: see ShardedState::passing_rows
  Tensor weights;           // in the training precision; sharded at stage 3
  Tensor gradients;         // fp32 sums; sharded from stage 2
  Tensor masters;  // fp32; sharded from stage 1. In fp32, the weights' own memory if it can be.
  bool masters_are_weights = false;
  TransferPtr arrival;  // brings the weights up to date
  WeightBuffer buffer;  // what the model sees
};

// Which of this rank's elements a list of pieces covers.
enum class Extent : uint8_t {
  updated,  // all that it updates: at stage 0, everything
  unique,   // its own row, so that the ranks together have each element once
};

// The resident weights, gradient sums and masters of a model. The ZeRO stages and offload are only
// a choice of which rows stay, and where.
class ShardedState {
 public:
  ShardedState(std::vector<ParameterGroup> groups, DType precision, const ParallelOptions& options,
               Backend& backend, Communicator& communicator);
  ShardedState(const ShardedState&) = delete;
  ShardedState& operator=(const ShardedState&) = delete;

  Backend& backend() const { return backend_; }
  Communicator& communicator() const { return communicator_; }
  std::vector<ShardedGroup>& groups() { return groups_; }
  const std::vector<ShardedGroup>& groups() const { return groups_; }

  bool is_whole(const View& rows) const { return rows.rows == communicator_.size(); }
  // Whole and on the device: the model can work on it where it lies.
  bool is_usable(const View& rows) const { return is_whole(rows) && rows.place == Place::device; }
  Tensor own_row(const Tensor& rows) const;
  // The rows that the group's masters cover.
  Tensor updated_rows(const ShardedGroup& group, const Tensor& rows) const;
  // Where those begin in the group's flat buffer.
  int64_t first_updated(const ShardedGroup& group) const;

  // Device memory for rows of the group while they travel. Groups of like size take buffers of one
  // size, so that each can reuse the others'.
  Tensor passing_rows(const ShardedGroup& group, DType dtype, int64_t rows) const;

  // Appends the parameters' parts of a tensor laid out as the group's masters.
  void add_pieces(const ShardedGroup& group, const Tensor& like_masters, Extent extent,
                  std::vector<Piece>& pieces) const;

  int64_t bytes(Place place) const;

  // Call before the state is dropped, unless an error is ending the job.
  void settle_weights();

 private:
  Backend& backend_;
  Communicator& communicator_;
  std::vector<ShardedGroup> groups_;
};

}  // namespace lockstep
