#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/order/packing_window.h"
#include "data/order/position.h"
#include "data/order/weighted_mix.h"
#include "data/row_rules.h"

namespace lockstep {

// Decides which tokens go in which row, from the documents' lengths alone. The order is a stored
// format, set out in docs/formats.md: a checkpoint must give the same rows in every release.
class RowStream {
 public:
  // Stands at the start. `corpus` must outlive it, and each source hold a document that the rules
  // keep. Refuses rules that would cut a pair, and shares with counted epochs.
  RowStream(const Corpus& corpus, RowRules rules);

  const RowRules& rules() const { return rules_; }
  Position position() const;
  // Refuses a position of other data.
  void seek(const Position& position);
  // Starts again, with the sources that `old` also had going on where they were.
  void fork(const Position& old);

  // For a run that was resumed with another train.epochs, or with train.steps in its place.
  void set_epochs(std::optional<double> epochs) { rules_.epochs = epochs; }

  // The rows of the next step: `rows` of them, fewer at the end of a counted epoch, and none after
  // the last.
  std::vector<Row> next_step(int64_t rows);
  // How many more steps the run has. Only with counted epochs. A part of an epoch is that share of
  // its steps, rounded up.
  int64_t steps_left(int64_t rows) const;

 private:
  Position start_of_epoch(int64_t epoch) const;
  bool epoch_has_more();
  void fill_window(int64_t size);
  int64_t pick_source() const;
  Row next_row();
  size_t choose_for_gap();
  Row next_split_row();
  Row next_whole_row();
  Row with_pairs_apart(const Row& items) const;
  int64_t rows_left_in_epoch();
  int64_t steps_of_epoch(int64_t epoch, int64_t rows) const;

  const Corpus* corpus_;
  RowRules rules_;                  // with the packing settled
  std::optional<WeightedMix> mix_;  // with shares it makes the rows, and the rest here is unused
  int64_t epoch_ = 0;
  std::vector<Cursor> cursors_;
  PackingWindow window_;
  int64_t undrawn_ = 0;  // documents and pieces of this epoch
};

}  // namespace lockstep
