#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/order/position.h"
#include "data/row_rules.h"

namespace lockstep {

// How many items `whole` chooses among.
constexpr int64_t kWholeWindow = 256;
// How many `split` looks through for one that is better cut than a piece of a long document.
constexpr int64_t kSplitWindow = 32;

// The items that were drawn and are not all in rows yet, oldest first.
class PackingWindow {
 public:
  const std::vector<PendingItem>& waiting() const { return waiting_; }
  int64_t size() const { return std::ssize(waiting_); }
  bool empty() const { return waiting_.empty(); }
  int64_t left_of_oldest() const { return lengths_.front(); }

  // Unless the rules leave nothing of it.
  void add(const PendingItem& item, const Corpus& corpus, const RowRules& rules);
  // Adds the next item of a source, which must have one left, and moves its cursor on.
  void draw(int64_t source, Cursor& cursor, const Corpus& corpus, const RowRules& rules);

  // As much of an item as there is room for. A pair comes as one segment.
  Segment take(size_t index, int64_t room);
  // The longest item that fits; but the oldest goes first if there is room for both.
  std::optional<size_t> choose_whole(int64_t room) const;
  // The oldest item that is not a piece with a row's length, which is best left a row of its own.
  std::optional<size_t> first_loose(int64_t seq_len) const;

 private:
  std::vector<PendingItem> waiting_;
  std::vector<int64_t> lengths_;  // left of each, side by side for the search
};

}  // namespace lockstep
