#include "checkpoint/start_report.h"

#include <fmt/format.h>

#include <cmath>
#include <string>

namespace lockstep {
namespace {

void report_changes(const RunStart& start, const RunPlan& plan, int64_t step, RunFolder& folder,
                    const Notify& notify) {
  for (const Change& change : start.changes) {
    notify(fmt::format("{} changes from {} to {}", change.key, change.from, change.to));
    folder.event(
        step, "config_change",
        {{"key", change.key}, {"from", JsonText{change.from}}, {"to", JsonText{change.to}}});
  }
  const double rate = plan.lr_at(step + 1);
  // The margin is for another machine's cosine.
  if (step == plan.last_step || std::abs(rate - start.schedule.next_rate) <= 1e-12 * rate) return;
  notify(fmt::format("the learning rate jumps from {:.4g} at step {} to {:.4g} at step {}",
                     start.schedule.rate, step, rate, step + 1));
  folder.event(step, "lr_jump", {{"from", start.schedule.rate}, {"to", rate}});
}

}  // namespace

void report_start(const RunStart& start, const RunPlan& plan, int64_t repeated_steps, int ranks,
                  RunFolder& folder, const Notify& notify) {
  const int64_t step = start.progress ? start.progress->counters.step : 0;
  for (const Damage& damage : start.damaged) {
    notify(fmt::format("the damaged checkpoint is now {}", damage.checkpoint.string()));
    folder.event(step, "damaged_checkpoint",
                 {{"path", damage.checkpoint.string()}, {"reason", damage.message}});
  }
  if (start.progress) {
    const std::string from = start.checkpoint.string();
    notify(fmt::format("{} from step {} ({})", start.resumed ? "resuming" : "forking", step, from));
    folder.event(step, start.resumed ? "resume" : "fork",
                 {{"path", from}, {"ranks", int64_t{ranks}}, {"repeated_steps", repeated_steps}});
    report_changes(start, plan, step, folder, notify);
  }
  if (repeated_steps == 0) return;
  notify(fmt::format("repeating {} step{} that no checkpoint holds, from step {}", repeated_steps,
                     repeated_steps == 1 ? "" : "s", step + 1));
}

}  // namespace lockstep
