#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/options.h"
#include "data/position.h"
#include "data/source.h"

namespace lockstep {

// All that decides the rows, beside the data and the position.
struct RowRules {
  int64_t seq_len = 0;
  Packing packing = Packing::split;  // never automatic
  Overlong overlong = Overlong::split;
  bool shuffle = false;
  uint64_t seed = 0;
  std::optional<int64_t> epochs;  // without it the stream never ends

  static RowRules for_training(const DataOptions& options, uint64_t seed,
                               std::optional<int64_t> epochs = std::nullopt);
  static RowRules for_validation(const DataOptions& options);

  // How many tokens of a document become inputs.
  int64_t kept_length(int64_t length) const;
};

// Consecutive tokens of one document.
struct Segment {
  int64_t source = 0;
  int64_t document = 0;
  int64_t offset = 0;
  int64_t length = 0;

  bool operator==(const Segment&) const = default;
};

using Row = std::vector<Segment>;

// Decides which tokens go in which row, from the documents' lengths alone. The order is a stored
// format, set out in docs/data.md: a checkpoint must go on with the same rows in every release.
class RowStream {
 public:
  // Stands at the start. `corpus` must outlive it, and hold a document that the rules keep.
  RowStream(const Corpus& corpus, const RowRules& rules);

  const Position& position() const { return position_; }
  // Refuses a position of other data.
  void seek(Position position);
  // Starts again, with the sources that `old` also had going on where they were.
  void fork(const Position& old);

  // For a run that was resumed with another train.epochs, or with train.steps in its place.
  void set_epochs(std::optional<int64_t> epochs) { rules_.epochs = epochs; }

  // The rows of the next step: `rows` of them, fewer at the end of a counted epoch, and none after
  // the last.
  std::vector<Row> next_step(int64_t rows);
  // How many more steps have rows. Only with counted epochs.
  int64_t steps_left(int64_t rows) const;

 private:
  Position start_of_epoch(int64_t epoch) const;
  bool epoch_has_more();
  void fill_window(int64_t size);
  int64_t pick_source() const;
  int64_t length_left(const Waiting& waiting) const;
  Segment take(size_t index, int64_t room);
  std::optional<size_t> choose_whole(int64_t room);
  Row next_row();
  Row next_split_row();
  Row next_whole_row();

  const Corpus* corpus_;
  RowRules rules_;
  Position position_;
  int64_t undrawn_ = 0;           // documents of this epoch
  std::vector<int64_t> lengths_;  // left of each waiting document, side by side for the search
};

}  // namespace lockstep
