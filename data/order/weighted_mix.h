#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/order/packing_window.h"
#include "data/order/position.h"
#include "data/row_rules.h"

namespace lockstep {

// Rows in which each source has its share of the tokens. Every source makes passes of its own, and
// the one that is furthest behind its share goes next: the shares hold over any few rows, however
// long the documents are, and not only on average.
class WeightedMix {
 public:
  // Stands at the start. The rules have shares, and a packing other than automatic.
  WeightedMix(const Corpus& corpus, RowRules rules);

  Position position() const;
  // The position has been checked. If its shares are others, the tokens are counted afresh.
  void seek(const Position& position);

  // A pair comes as one segment.
  Row next_row();

 private:
  struct Lane {
    Cursor cursor;
    PackingWindow window;
  };

  // Those with a share, the one that is furthest behind first.
  std::vector<int64_t> sources_by_need() const;
  bool is_a_row_ahead(int64_t source) const;
  // Leaves at least one item waiting, from a new pass if need be. For a gap under `split` it looks
  // further for one that may be cut.
  void fill_window(int64_t source, bool for_gap = false);
  Segment take(int64_t source, size_t index, int64_t room);
  std::optional<Segment> fill_gap(int64_t room);

  const Corpus* corpus_;
  RowRules rules_;
  std::vector<Lane> lanes_;
  int64_t placed_ = 0;  // by all sources
};

}  // namespace lockstep
