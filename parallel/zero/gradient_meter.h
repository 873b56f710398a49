#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "parallel/zero/sharded_state.h"

namespace lockstep {

// What a step's gradient measured, still multiplied by the loss scale; the same on every rank. A
// sum of squares is NaN if a term was not finite.
struct GradientMetrics {
  double squares = 0;
  // By unit of the whole chain. Tied weights count for the embedding.
  std::vector<double> unit_squares;
  // By rank of the world: the squares of what it added to the sums, over its micro-batches. Compare
  // ranks of one MeshLayout::model_parts(). Empty for a lone rank, and under RankNorms::none.
  std::vector<double> rank_squares;
  // Otherwise those are of each rank's first micro-batch alone.
  bool ranks_cover_all_micro_batches = true;
  // Of the summed gradient's bits, in a reproducible run: there it is the same on any layout of one
  // tensor degree, as are `squares` and `unit_squares`.
  std::optional<uint64_t> hash;
};

// Measures a step's gradient as it passes, in integer sums that no order of addition can change.
class GradientMeter {
 public:
  // `units` is by flat parameter: the unit whose norm it counts for, of `unit_count`.
  GradientMeter(ShardedState& state, std::vector<size_t> units, size_t unit_count, bool hashes);

  // `sent_once` says that no rank hands over more than one gradient of a flat parameter in this
  // step.
  void begin_step(bool sent_once);
  // All rows of a flat parameter's gradient, as this rank computed them from that micro-step on.
  void add_contribution(const View& rows, int64_t micro_step);
  // This rank's row of a flat parameter's finished sum.
  void add_sum(size_t index, const View& row);
  // Collective: starts the sums on their way to the host.
  void end_step();

  GradientMetrics metrics() const;

 private:
  int64_t hash_row() const { return unit_count_; }
  int64_t rank_row(int rank) const { return unit_count_ + 1 + rank; }
  void add_squares(const View& row, int64_t first, int64_t end, const View& bins);

  ShardedState& state_;
  std::vector<size_t> units_;
  int64_t unit_count_;
  bool hashes_;
  int ranks_;  // that have a row of their own: all or none
  bool covers_all_micro_batches_ = true;
  Tensor bins_;  // a row for each unit, one for the hash, and one for each rank
  Tensor totals_;
  EventPtr totals_ready_;
};

}  // namespace lockstep
