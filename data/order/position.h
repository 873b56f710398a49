#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/source.h"

namespace lockstep {

// How far one source has come in its current pass.
struct Cursor {
  std::string hash;
  // Of the shuffle; none for file order. It is kept so that a fork with another seed, or another
  // list of sources, still finishes this pass without a repeat.
  std::optional<uint64_t> key;
  int64_t drawn = 0;  // documents, and further pieces of long ones
  int64_t pass = 0;   // from 0; without weights it is the epoch
  // With weights: the source's share of the tokens, and how many it has put in rows under it.
  std::optional<double> share;
  int64_t placed = 0;
  // The length of the pieces in which this pass shuffles long documents, or 0. Like the key, it is
  // kept for a fork with another row length.
  int64_t piece = 0;

  // The value of `drawn` when the pass is over.
  int64_t end(const Source& source) const {
    return source.documents() + (piece > 0 ? source.long_documents(piece).pieces() : 0);
  }

  bool operator==(const Cursor&) const = default;
};

// A document, or the first of a pair, that was drawn, and whose tokens from `offset` on are not in
// a row yet.
struct PendingItem {
  int64_t source = 0;
  int64_t document = 0;
  int64_t offset = 0;
  int64_t end = 0;  // of a piece that is not its document's last; else 0

  bool operator==(const PendingItem&) const = default;
};

// A place in the stream. It counts documents and tokens, never rows, so it keeps its meaning when
// the row length, the packing or the batch size changes.
struct Position {
  // From 0; it moves on only when a document of the next one is needed. With weights, the pass of
  // the source that has made the fewest.
  int64_t epoch = 0;
  std::vector<Cursor> cursors;
  std::vector<PendingItem> waiting;  // in the order drawn

  bool operator==(const Position&) const = default;
};

std::string position_to_json(const Position& position);
// Refuses what is not a position of a known version.
Position position_from_json(std::string_view text);

// Refuses a position that `corpus` did not give, and names the source that differs.
void check_position(const Position& position, const Corpus& corpus);

// `start` with the progress of those sources of `old` that it also has.
Position carry_over(const Position& old, Position start);

}  // namespace lockstep
