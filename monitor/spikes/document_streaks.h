#pragma once

#include <cstdint>
#include <optional>

#include "data/rows.h"

namespace lockstep {

// Steps in a row that were mostly one document, read from front to back.
struct DocumentStreak {
  int64_t source = 0;
  int64_t document = 0;
  int64_t first_step = 0;  // 0 for no streak
  int64_t last_step = 0;
  int64_t next_offset = 0;
  bool follows_another = false;  // as is usual in a corpus of books that is not shuffled
};

// Follows the steps of a run. A model adapts to a document that fills many of them, and does badly
// on whatever comes next.
struct DocumentStreaks {
  DocumentStreak open;
  DocumentStreak last_long;

  void add(int64_t step, const StepBatch& batch);
  // The long one that lasts until `step`, or ended shortly before.
  std::optional<DocumentStreak> recent(int64_t step) const;
};

}  // namespace lockstep
