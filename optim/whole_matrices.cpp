#include "optim/whole_matrices.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "optim/matrix_schedule.h"

namespace lockstep {

// Works out this rank's rounds for the flat parameters that have the same mesh axes. It needs no
// messages, since every rank that holds them comes to the same schedule.
class WholeMatrices::Planner {
 public:
  // By tensor rank, then by index.
  using Layouts = std::vector<std::vector<FlatParameter>>;

  Planner(const ShardedState& state, const Layouts& layouts, const ShardedParameter& any)
      : state_(state), layouts_(layouts) {
    const MeshLayout& mesh = state.mesh().layout();
    rank_ = state.mesh().all().rank();
    for (const int replica : mesh.ranks_along(any.axes.replica, rank_)) {
      for (const int shard : mesh.ranks_along(any.axes.shard, replica)) {
        const std::vector<int> peers = mesh.ranks_along(Axis::tensor, shard);
        members_.insert(members_.end(), peers.begin(), peers.end());
      }
    }
    tensor_ = mesh.tensor;
    // At stage 0 the ranks of a shard group are replicas too.
    shards_ = any.is_whole(any.masters) ? 1 : any.shards->size();
    replicas_ = static_cast<int>(members_.size()) / (tensor_ * shards_);
    own_ = place_of(static_cast<int>(std::ranges::find(members_, rank_) - members_.begin()));
  }

  void add_matrices(size_t index, const ParameterFilter& filter) {
    const ShardedParameter& flat = state_.flats()[index];
    std::map<std::string_view, size_t> by_name;
    for (size_t number = 0; number < flat.layout.parameters.size(); ++number) {
      const Parameter& parameter = flat.layout.parameters[number];
      if (!filter(parameter)) continue;
      const auto [found, is_new] = by_name.emplace(parameter.matrix, matrices_.size());
      if (is_new) matrices_.push_back({.index = index, .cols = parameter.shape.back()});
      Matrix& matrix = matrices_[found->second];
      require(parameter.shape.size() == 2 && parameter.shape[1] == matrix.cols,
              "{} is not rows of the matrix {}", parameter.name, parameter.matrix);
      matrix.parameters.push_back(number);
      matrix.rows += parameter.shape[0];
      matrix.splits_columns |= parameter.slice.count != 0 && parameter.slice.axis == 1;
    }
  }

  // Appends the rounds, and raises the sizes to the most that any rank of the group needs, so that
  // the plan of one rank's memory holds for all.
  void plan(WholeMatrices& whole, int64_t& staged_size, int64_t& joined_size) const {
    for (const auto& owners : schedule_matrices(jobs(), static_cast<int>(members_.size()))) {
      Round& round = whole.rounds_.emplace_back();
      std::vector<int64_t> staged(static_cast<size_t>(shards_) * tensor_);
      for (const auto [job, member] : owners) {
        const Matrix& matrix = matrices_[job];
        add_to_round(matrix, place_of(member), round, staged);
        const int64_t size = matrix.rows * matrix.cols;
        whole.largest_size_ = std::max(whole.largest_size_, size);
        whole.largest_rank_ = std::max(whole.largest_rank_, std::min(matrix.rows, matrix.cols));
        if (matrix.splits_columns) joined_size = std::max(joined_size, size);
      }
      if (members_.size() > 1) staged_size = std::max(staged_size, std::ranges::max(staged));
    }
  }

 private:
  struct Place {
    int replica = 0;
    int shard = 0;
    int tensor = 0;
  };

  struct Matrix {
    size_t index = 0;                // of its flat parameter
    std::vector<size_t> parameters;  // there, in the order of its rows
    int64_t rows = 0;
    int64_t cols = 0;
    bool splits_columns = false;
  };

  int member_at(Place place) const {
    return (place.replica * shards_ + place.shard) * tensor_ + place.tensor;
  }
  Place place_of(int member) const {
    return {member / (shards_ * tensor_), member / tensor_ % shards_, member % tensor_};
  }

  const FlatParameter& layout_on(int tensor, const Matrix& matrix) const {
    if (tensor == own_.tensor) return state_.flats()[matrix.index].layout;
    return layouts_.at(tensor).at(matrix.index);
  }
  int64_t shard_size_on(int tensor, const Matrix& matrix) const {
    const int64_t size = layout_on(tensor, matrix).size();
    return shards_ == 1 ? size : state_.flats()[matrix.index].shard_size_for(size);
  }

  // A matrix is at home in the shard that has its middle. That shard's ranks take turns.
  std::vector<MatrixJob> jobs() const {
    std::vector<MatrixJob> result;
    std::map<std::pair<int64_t, int>, int> turns;
    for (const Matrix& matrix : matrices_) {
      const Parameter& middle =
          layout_on(0, matrix).parameters[matrix.parameters[matrix.parameters.size() / 2]];
      const auto shard =
          static_cast<int>((middle.offset + middle.size() / 2) / shard_size_on(0, matrix));
      const int64_t cost = matrix.rows * matrix.cols * std::min(matrix.rows, matrix.cols);
      const int turn = turns[{cost, shard}]++;
      result.push_back({cost, member_at({turn / tensor_ % replicas_, shard, turn % tensor_})});
    }
    return result;
  }

  // `staged` counts the round's elements so far, by shard and tensor rank.
  void add_to_round(const Matrix& matrix, Place owner, Round& round,
                    std::vector<int64_t>& staged) const {
    const int owner_rank = members_[member_at(owner)];
    const bool owns = owner_rank == rank_;
    if (owns) {
      round.rows = matrix.rows;
      round.cols = matrix.cols;
    }
    int64_t first_row = 0;
    for (const size_t number : matrix.parameters) {
      for (int tensor = 0; tensor < tensor_; ++tensor) {
        const Parameter& parameter = layout_on(tensor, matrix).parameters[number];
        const Slice block = slice_of(parameter, first_row);
        const int copies = state_.copies_of(parameter);
        const bool is_source = tensor % copies == owner.tensor % copies;
        if (owns && is_source && matrix.splits_columns) round.slices.push_back(block);

        const int64_t shard_size = shard_size_on(tensor, matrix);
        const int64_t end = parameter.offset + parameter.size();
        for (int64_t first = parameter.offset, count = 0; first < end; first += count) {
          const auto shard = static_cast<int>(first / shard_size);
          count = std::min((shard + 1) * shard_size, end) - first;
          const int64_t at = block.at + first - parameter.offset;
          int64_t& staged_at = staged[member_at({0, shard, tensor})];
          if (shard == own_.shard && tensor == own_.tensor) {
            round.shards.push_back({{matrix.index, first, count, matrix.rows, matrix.cols},
                                    owner_rank,
                                    is_source && own_.replica == owner.replica,
                                    owns ? at : staged_at});
          }
          staged_at += count;
          if (owns) add_messages(shard, tensor, is_source, {0, at, count}, round);
        }
      }
      first_row += layout_on(0, matrix).parameters[number].shape[0];
    }
  }

  // Of a parameter that is the rows of a matrix from `first_row` on.
  static Slice slice_of(const Parameter& parameter, int64_t first_row) {
    const TensorSlice& slice = parameter.slice;
    const int64_t rows = parameter.shape[0];
    const int64_t cols = parameter.shape[1];
    const int64_t at = first_row * cols;
    if (slice.count == 0) return {at, first_row, rows, 0, cols};
    if (slice.axis == 1)
      return {at + slice.first * rows, first_row, rows, slice.first, slice.count};
    return {at + slice.first * cols, first_row + slice.first, slice.count, 0, cols};
  }

  // The owner's own replica sends the elements, and every replica gets the result.
  void add_messages(int shard, int tensor, bool is_source, Message message, Round& round) const {
    for (int replica = 0; replica < replicas_; ++replica) {
      message.peer = members_[member_at({replica, shard, tensor})];
      if (message.peer == rank_) continue;
      round.destinations.push_back(message);
      if (is_source && replica == own_.replica) round.sources.push_back(message);
    }
  }

  const ShardedState& state_;
  const Layouts& layouts_;  // none for this rank
  int rank_ = 0;
  std::vector<int> members_;  // the job's ranks that hold these flat parameters: see member_at()
  int tensor_ = 1;
  int shards_ = 1;
  int replicas_ = 1;
  Place own_;
  std::vector<Matrix> matrices_;
};

WholeMatrices::WholeMatrices(const ShardedState& state, const ParameterFilter& filter,
                             const FlatsOnTensorRank& flats_on, DType dtype)
    : backend_(state.backend()), job_(state.mesh().all()) {
  const TensorPart own = state.mesh().tensor_part();
  Planner::Layouts layouts(own.size);
  for (int rank = 0; rank < own.size; ++rank) {
    if (rank != own.rank) layouts[rank] = flats_on({rank, own.size});
  }
  // Sorted by axis, so that all ranks take the groups in one order.
  std::map<Axis, Planner> planners;
  for (size_t index = 0; index < state.flats().size(); ++index) {
    const ShardedParameter& flat = state.flats()[index];
    if (!flat.is_trained() || std::ranges::none_of(flat.layout.parameters, filter)) continue;
    planners.try_emplace(flat.axes.shard, state, layouts, flat)
        .first->second.add_matrices(index, filter);
  }
  int64_t staged_size = 0;
  int64_t joined_size = 0;
  for (const auto& [axis, planner] : planners) planner.plan(*this, staged_size, joined_size);
  const auto buffer = [&](int64_t size) {
    return size > 0 ? backend_.allocator().empty(dtype, 1, size) : Tensor();
  };
  staged_ = buffer(staged_size);
  gathered_ = buffer(largest_size_);
  joined_ = buffer(joined_size);
}

void WholeMatrices::transform(const MatrixFunction& function) {
  for (const Round& round : rounds_) {
    for (const LocalShard& local : round.shards)
      function.write_input(local.shard, buffer_of(local));
    exchange(round, true);
    if (round.rows > 0) apply(round, function);
    exchange(round, false);
    for (const LocalShard& local : round.shards)
      function.read_result(local.shard, buffer_of(local));
    job_.progress();
  }
}

Tensor WholeMatrices::buffer_of(const LocalShard& local) const {
  return (local.owner == job_.rank() ? gathered_ : staged_).flat_range(local.at, local.shard.count);
}

void WholeMatrices::exchange(const Round& round, bool to_owners) {
  std::vector<P2POp> as_holder;
  for (const LocalShard& local : round.shards) {
    if (local.owner == job_.rank() || (to_owners && !local.is_source)) continue;
    as_holder.push_back({local.owner, buffer_of(local)});
  }
  std::vector<P2POp> as_owner;
  for (const auto& [peer, at, count] : to_owners ? round.sources : round.destinations) {
    as_owner.push_back({peer, gathered_.flat_range(at, count)});
  }
  if (as_holder.empty() && as_owner.empty()) return;
  const EventPtr ready = backend_.device().record(Stream::compute);
  job_.exchange(to_owners ? as_holder : as_owner, to_owners ? as_owner : as_holder, ready)
      ->finish();
}

void WholeMatrices::apply(const Round& round, const MatrixFunction& function) {
  const View matrix = (round.slices.empty() ? gathered_ : joined_)
                          .flat_range(0, round.rows * round.cols)
                          .reshaped(round.rows, round.cols);
  const auto copy_slices = [&](bool joins) {
    for (const auto& [at, first_row, rows, first_col, cols] : round.slices) {
      const View apart = gathered_.flat_range(at, rows * cols).reshaped(rows, cols);
      const View within = matrix.row_range(first_row, rows).col_range(first_col, cols);
      backend_.kernels().copy_columns(
          {.from = joins ? apart : within, .to = joins ? within : apart});
    }
  };
  copy_slices(true);
  function.apply(matrix);
  copy_slices(false);
}

}  // namespace lockstep
