#include "parallel/zero/gradient_meter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/exact_sum.h"
#include "core/integers.h"
#include "core/random.h"

namespace lockstep {

GradientMeter::GradientMeter(ShardedState& state, std::vector<size_t> units, size_t unit_count,
                             bool hashes)
    : state_(state),
      units_(std::move(units)),
      unit_count_(narrow<int64_t>(unit_count)),
      hashes_(hashes),
      ranks_(state.mesh().all().size()) {
  if (ranks_ == 1 || state.options().rank_norms == RankNorms::none) ranks_ = 0;
}

void GradientMeter::begin_step(bool sent_once) {
  covers_all_micro_batches_ = sent_once || state_.options().rank_norms == RankNorms::all;
  Allocator& allocator = state_.backend().allocator();
  if (!bins_) {
    bins_ = allocator.empty(DType::int64, rank_row(ranks_), kExactSumBins);
    totals_ = allocator.empty(DType::int64, bins_.rows, bins_.cols, Place::host);
  }
  state_.backend().device().zero(bins_, Stream::compute);
}

void GradientMeter::add_contribution(const View& rows, int64_t micro_step) {
  if (ranks_ == 0 || (micro_step > 0 && !covers_all_micro_batches_)) return;
  const ProfileRange range(state_.backend().device(), "measure");
  state_.backend().kernels().exact_sum_squares(
      rows.flat_range(0, rows.size()), bins_.row_range(rank_row(state_.mesh().all().rank()), 1));
}

void GradientMeter::add_sum(size_t index, const View& row) {
  const Mesh& mesh = state_.mesh();
  const ShardedParameter& flat = state_.flats()[index];
  if (flat.replicas->rank() != 0) return;
  const ProfileRange range(state_.backend().device(), "measure");
  const int64_t row_first = flat.shards->rank() * flat.shard_size;
  // `origin` is the element whose index in the hash is 0.
  const auto hash = [&](std::string_view name, int64_t origin, int64_t first, int64_t end) {
    first = std::max(first, row_first);
    end = std::min(end, row_first + row.size());
    if (!hashes_ || first >= end) return;
    state_.backend().kernels().hash_values(row.flat_range(first - row_first, end - first),
                                           named_key(mesh.tensor().rank(), name), first - origin,
                                           bins_.row_range(hash_row(), 1).flat_range(0, 1));
  };
  const auto measure = [&](int64_t first, int64_t end) {
    if (!flat.layout.expert) hash(flat.layout.name, 0, first, end);
    first = std::max<int64_t>(first - row_first, 0);
    // The padding is zeros, and fills the last block.
    const bool to_padding = end == flat.layout.size();
    end = std::min(end - row_first, row.size());
    if (first >= end) return;
    add_squares(row, first, to_padding ? round_up(end, kNormBlock) : end,
                bins_.row_range(narrow<int64_t>(units_[index]), 1));
  };

  // A weight with several copies counts once.
  int64_t first = 0;
  for (const Parameter& parameter : flat.layout.parameters) {
    const int64_t end = parameter.offset + parameter.size();
    if (state_.has_first_copy(flat, parameter)) {
      // An expert's place in the flat parameter changes with the expert degree.
      if (flat.layout.expert) hash(parameter.name, parameter.offset, parameter.offset, end);
      continue;
    }
    measure(first, parameter.offset);
    first = end;
  }
  measure(first, flat.layout.size());
}

// Blocks lie where the flat buffer puts them, on any number of ranks. One that [first, end) covers
// only in part is measured in a copy, with zeros for the rest.
void GradientMeter::add_squares(const View& row, int64_t first, int64_t end, const View& bins) {
  Backend& backend = state_.backend();
  const auto add_partial = [&](int64_t from, int64_t to) {
    if (from == to) return;
    const Tensor block = backend.allocator().zeros(DType::fp32, 1, kNormBlock);
    backend.device().copy(row.flat_range(from, to - from), block.flat_range(0, to - from),
                          Stream::compute);
    backend.kernels().exact_sum_squares(block, bins);
  };
  const int64_t whole_first = std::min(round_up(first, kNormBlock), end);
  const int64_t whole_end = std::max(end / kNormBlock * kNormBlock, whole_first);
  add_partial(first, whole_first);
  if (whole_first < whole_end) {
    backend.kernels().exact_sum_squares(row.flat_range(whole_first, whole_end - whole_first), bins);
  }
  add_partial(whole_end, end);
}

void GradientMeter::end_step() {
  Device& device = state_.backend().device();
  state_.mesh().all().all_reduce(bins_, device.record(Stream::compute))->finish();
  device.copy(bins_, totals_, Stream::compute);
  totals_ready_ = device.record(Stream::compute);
}

GradientMetrics GradientMeter::metrics() const {
  require(totals_ready_ != nullptr, "no gradient has been measured");
  if (!totals_ready_->reached()) state_.mesh().all().block_host(totals_ready_);
  const auto bins = [&](int64_t row) {
    return std::span<const int64_t>(totals_.row_range(row, 1).as<int64_t>(), kExactSumBins);
  };
  GradientMetrics metrics{.ranks_cover_all_micro_batches = covers_all_micro_batches_};
  std::array<int64_t, kExactSumBins> all{};
  for (int64_t unit = 0; unit < unit_count_; ++unit) {
    metrics.unit_squares.push_back(exact_total(bins(unit)));
    std::ranges::transform(all, bins(unit), all.begin(), std::plus());
  }
  metrics.squares = exact_total(all);
  for (int rank = 0; rank < ranks_; ++rank) {
    metrics.rank_squares.push_back(exact_total(bins(rank_row(rank))));
  }
  if (hashes_) metrics.hash = std::bit_cast<uint64_t>(bins(hash_row()).front());
  return metrics;
}

}  // namespace lockstep
