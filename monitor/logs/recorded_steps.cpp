#include "monitor/logs/recorded_steps.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "monitor/logs/run_files.h"
#include "monitor/logs/step_log.h"

namespace lockstep {
namespace {

void for_each_recorded(const std::filesystem::path& log,
                       const std::function<void(int64_t, RecordedStep)>& use) {
  for_each_step_line(log, [&](const StepLine& line) {
    const auto field = [&](const char* name) {
      const auto found = line.fields.find(name);
      return found == line.fields.end() || found->is_structured() ? nlohmann::json() : *found;
    };
    const auto number = [&](const char* name) {
      return field(name).is_number() ? field(name).get<double>() : NAN;
    };
    if (std::isnan(number("lr"))) return;
    const nlohmann::json hash = field("gradient_hash");
    use(line.step, {.loss = number("loss"),
                    .grad_norm = number("grad_norm"),
                    .lr = number("lr"),
                    .skipped = field("skipped") == true,
                    .spike = field("spike") == true,
                    .gradient_hash = hash.is_string() ? hash.get<std::string>() : ""});
  });
}

}  // namespace

RecordedSteps read_recorded_steps(const std::filesystem::path& run_folder, int64_t first,
                                  int64_t last) {
  RecordedSteps steps;
  for_each_recorded(run_folder / kRunMetrics, [&](int64_t step, RecordedStep recorded) {
    if (step >= first && step <= last) steps[step] = std::move(recorded);
  });
  return steps;
}

RecordedSteps read_undone_steps(const std::filesystem::path& run_folder, int64_t first,
                                std::span<const Rollback> rollbacks) {
  const int64_t spike_step = rollbacks.back().step;
  int64_t spikes_to_come = std::ranges::count(rollbacks, spike_step, &Rollback::step);
  RecordedSteps steps;
  int64_t previous = 0;
  for_each_recorded(run_folder / kRunAbandoned, [&](int64_t step, const RecordedStep& recorded) {
    if (spikes_to_come > 0 && step != previous + 1) steps.clear();
    previous = step;
    if (step < first || step > spike_step) return;
    const bool is_spike = step == spike_step && recorded.spike;
    // The steps before those undone with the spike are as the first later undoing
    // found them.
    steps.try_emplace(step, recorded);
    if (is_spike) --spikes_to_come;
  });
  if (spikes_to_come > 0) return {};
  steps.merge(read_recorded_steps(run_folder, first, spike_step));
  return steps;
}

}  // namespace lockstep
