#include "data/step_rows.h"

#include <utility>

namespace lockstep {

StepRows draw_step(RowStream& stream, int64_t global_batch, int64_t steps_done,
                   const SkippedRows& left_out) {
  const bool replaces = !stream.rules().epochs;
  const int64_t used = steps_done * global_batch;
  StepRows step;
  step.first_row = step.end_row = replaces ? left_out.drawn_for(used) : used;
  do {
    for (Row& row : stream.next_step(global_batch - std::ssize(step.rows))) {
      const int64_t number = step.end_row++;
      if (left_out.contains(number)) continue;
      step.rows.push_back(std::move(row));
      step.numbers.push_back(number);
    }
  } while (replaces && std::ssize(step.rows) < global_batch);
  return step;
}

}  // namespace lockstep
