#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "optim/optimizer_states.h"

namespace lockstep {

// Consecutive elements of a flat parameter that this rank updates, and that belong to one matrix.
struct MatrixShard {
  size_t index = 0;   // of the flat parameter
  int64_t first = 0;  // in it
  int64_t count = 0;
  int64_t rows = 0;  // of the whole matrix
  int64_t cols = 0;
};

// A function of each whole matrix, whose input and result are sharded. All views are on the device.
struct MatrixFunction {
  std::function<void(const MatrixShard&, const View& input)> write_input;
  std::function<void(const View& matrix)> apply;  // in place
  std::function<void(const MatrixShard&, const View& result)> read_result;
};

// Gives an optimizer whole matrices (see Parameter::matrix), however ZeRO, replicas and tensor
// parallelism have cut and copied them. Each matrix has one owner among the ranks of its pipeline
// stage, or for an expert's among those with that expert. The owner gathers the matrix, applies the
// function and sends the result to every rank that updates a part of it.
class WholeMatrices {
 public:
  // For the matrices of the trained parameters that pass the filter, which travel as `dtype`.
  WholeMatrices(const ShardedState& state, const ParameterFilter& filter,
                const FlatsOnTensorRank& flats_on, DType dtype);

  // Collective. Each of this rank's shards is written once and read once.
  void transform(const MatrixFunction& function);

  // Over the matrices that this rank might own: the most elements, and the longest shorter side.
  int64_t largest_size() const { return largest_size_; }
  int64_t largest_rank() const { return largest_rank_; }

 private:
  class Planner;

  // Elements of a buffer that come from another rank of the job, or go to one.
  struct Message {
    int peer = 0;
    int64_t at = 0;
    int64_t count = 0;
  };

  struct LocalShard {
    MatrixShard shard;
    int owner = 0;
    bool is_source = false;  // of the ranks that have these elements, this one sends them
    int64_t at = 0;          // in gathered_ if this rank is the owner, or else in staged_
  };

  // A tensor-parallel slice, which lies in gathered_ by itself.
  struct Slice {
    int64_t at = 0;
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t first_col = 0;
    int64_t cols = 0;
  };

  // Every rank owns at most one matrix of a round, which bounds the memory in use.
  struct Round {
    std::vector<LocalShard> shards;
    int64_t rows = 0;  // of the matrix that this rank owns; 0 without one
    int64_t cols = 0;
    std::vector<Message> sources;
    std::vector<Message> destinations;
    std::vector<Slice> slices;  // none where they are whole rows, and so the matrix itself
  };

  Tensor buffer_of(const LocalShard& local) const;
  void exchange(const Round& round, bool to_owners);
  void apply(const Round& round, const MatrixFunction& function);

  Backend& backend_;
  Communicator& job_;
  std::vector<Round> rounds_;
  int64_t largest_size_ = 0;
  int64_t largest_rank_ = 0;
  Tensor staged_;
  Tensor gathered_;
  Tensor joined_;  // the matrix, where it was gathered as slices of its columns
};

}  // namespace lockstep
