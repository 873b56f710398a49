#pragma once

#include <cstdint>
#include <optional>
#include <vector>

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

}  // namespace lockstep
