#include "kernels/cpu/tile_dealer.h"

#include <algorithm>

#include "core/integers.h"

namespace lockstep::cpu {

std::optional<Strip> TileDealer::next(int64_t thread) {
  Hand& hand = hands_[thread];
  {
    const std::scoped_lock lock(hand.mutex);
    if (const auto strip = advance(hand.work)) return strip;
  }
  const int64_t index = dealt_++;
  const std::optional<Work> work =
      index < tiles() ? Work{tiles_[index], 0, tiles_[index].rows.first} : take_over();
  const std::scoped_lock lock(hand.mutex);
  hand.work = work;
  return advance(hand.work);
}

// A pass ends only here, once its last strip is finished, so rows from `row` on are always ready.
std::optional<Strip> TileDealer::advance(std::optional<Work>& work) const {
  if (!work) return {};
  const Range rows = work->tile.rows;
  if (work->row == rows.end) {
    work->row = rows.first;
    if (++work->pass == work->tile.passes) {
      work.reset();
      return {};
    }
  }
  const Range strip = rows.piece(work->row, strip_rows_);
  work->row = strip.end;
  return Strip{work->tile, strip, work->pass};
}

// The last rows, up to half of the work. There may be none.
TileDealer::Work TileDealer::spare_part(const Work& work) const {
  const auto [rows, cols, sums_in_output, passes, product] = work.tile;
  int64_t first = rows.end;
  if (work.pass == 0 || sums_in_output) {
    const int64_t half = size_of(work) / cols.size() / (passes - work.pass) / 2;
    const int64_t kept = (rows.size() - half + strip_rows_ / 2) / strip_rows_ * strip_rows_;
    first = std::clamp(rows.first + kept, work.row, rows.end);
  }
  return {{{first, rows.end}, cols, sums_in_output, passes, product}, work.pass, first};
}

int64_t TileDealer::size_of(const Work& work) {
  const Range rows = work.tile.rows;
  return (rows.end - work.row + (work.tile.passes - work.pass - 1) * rows.size()) *
         work.tile.cols.size();
}

std::optional<TileDealer::Work> TileDealer::take_over() {
  Hand* slowest = nullptr;
  int64_t most = 0;
  for (Hand& hand : hands_) {
    const std::scoped_lock lock(hand.mutex);
    const int64_t spare = hand.work ? size_of(spare_part(*hand.work)) : 0;
    if (spare <= most) continue;
    most = spare;
    slowest = &hand;
  }
  if (slowest == nullptr) return {};
  const std::scoped_lock lock(slowest->mutex);
  std::optional<Work>& work = slowest->work;
  if (!work) return {};
  const Work taken = spare_part(*work);
  if (taken.tile.rows.size() == 0) return {};
  work->tile.rows.end = taken.row;
  return taken;
}

}  // namespace lockstep::cpu
