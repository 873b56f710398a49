#include "monitor/spikes/document_streaks.h"

#include <map>
#include <utility>

namespace lockstep {
namespace {

constexpr int64_t kStepsOfLongStreak = 4;
constexpr int64_t kStreakReach = 8;

// The consecutive tokens of one document that are over half of the step, if there are such.
std::optional<StepDocument> main_stretch(const StepBatch& batch) {
  std::map<std::pair<int64_t, int64_t>, StepDocument> stretches;
  for (const StepDocument& part : batch.documents) {
    // Most documents lie whole in one row, and cannot go on for steps.
    if (part.offset == 0) continue;
    StepDocument& stretch = stretches[{part.source, part.document}];
    if (stretch.offset + stretch.length == part.offset) {
      stretch.length += part.length;
    } else {
      stretch = part;
    }
  }
  for (const auto& [document, stretch] : stretches) {
    if (2 * stretch.length > batch.total_inputs) return stretch;
  }
  return std::nullopt;
}

}  // namespace

void DocumentStreaks::add(int64_t step, const StepBatch& batch) {
  const std::optional<StepDocument> stretch = main_stretch(batch);
  if (!stretch) return;
  const bool goes_on = open.first_step > 0 && open.last_step == step - 1 &&
                       open.source == stretch->source && open.document == stretch->document &&
                       open.next_offset == stretch->offset;
  if (!goes_on) {
    open = {.source = stretch->source,
            .document = stretch->document,
            .first_step = step,
            .follows_another = recent(step).has_value()};
  }
  open.last_step = step;
  open.next_offset = stretch->offset + stretch->length;
  if (step - open.first_step + 1 >= kStepsOfLongStreak) last_long = open;
}

std::optional<DocumentStreak> DocumentStreaks::recent(int64_t step) const {
  if (last_long.first_step == 0 || step - last_long.last_step > kStreakReach) return std::nullopt;
  return last_long;
}

}  // namespace lockstep
