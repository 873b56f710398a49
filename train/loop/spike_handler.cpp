#include "train/loop/spike_handler.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "checkpoint/catalog.h"
#include "checkpoint/newest_good.h"
#include "core/output.h"
#include "job/agreement.h"
#include "job/world.h"

namespace lockstep {
namespace {

constexpr std::array kActionNames = {"log", "skip", "rollback", "stop"};
constexpr std::array kActionTexts = {"", ", which is skipped", ", which is rolled back",
                                     ", which stops the run"};
constexpr size_t kPinnedRollbacks = 3;

}  // namespace

SpikeHandler::SpikeHandler(RunContext& run, Trainer& trainer)
    : run_(run), detector_(run.config, run.placement, run.world, trainer, run.data) {}

void SpikeHandler::restore(const std::optional<Start>& start) {
  if (start) detector_.restore(*start, start->forked);
  std::vector<Rollback> on_disk;
  run_collectively(run_.world, [&] {
    // A folder with no results may have been another run's.
    const bool goes_on = (start && !start->forked) || run_.folder.has_results();
    if (run_.world.is_root() && goes_on) on_disk = read_rollbacks(run_.folder.held());
  });
  rollbacks_ = gather_all<Rollback>(on_disk, run_.world);
  run_.data.leave_out(rows_left_out_by(rollbacks_));
}

void SpikeHandler::begin() {
  first_step_ = std::stoll(on_root(run_.world, [&] {
    if (rollbacks_.empty()) write_rollbacks(run_.folder.held(), {});
    return std::to_string(read_fork_point(run_.folder.held()).value_or(ForkPoint{}).step);
  }));
}

SpikeDecision SpikeHandler::decide(const ComputedStep& step) {
  if (step.result.skip == Skip::no_targets) return {};
  const Verdict verdict = detector_.judge(step);
  const bool finite = step.result.skip == Skip::none;
  const bool spike = verdict.spiked() || (!finite && !step.result.routine_overflow);
  SpikeDecision decision;
  if (spike || !finite) {
    const Evidence evidence = detector_.gather(step, verdict, spike);
    const Diagnosis diagnosis = diagnose(evidence);
    if (spike) {
      decision = decide_on_spike(step, diagnosis);
      report(evidence, diagnosis, decision);
      detector_.history().add_spike(step.number, name_of(diagnosis.cause));
    }
    if (!finite) decision.overflow = evidence_fields(evidence, diagnosis);
  }
  detector_.remember(step, verdict);
  return decision;
}

SpikeDecision SpikeHandler::decide_on_spike(const ComputedStep& step,
                                            const Diagnosis& diagnosis) const {
  const MonitorOptions& options = run_.config.monitor;
  SpikeDecision decision{.spike = true, .action = options.on_spike};
  std::string why = "monitor.on_spike is stop";
  if (decision.action == SpikeAction::rollback && std::ssize(rollbacks_) >= options.max_rollbacks) {
    decision.action = SpikeAction::stop;
    why =
        fmt::format("{} rollback(s) are all that monitor.max_rollbacks allows", rollbacks_.size());
  }
  decision.stop_text = fmt::format(
      "step {} spiked (likeliest cause: {}), and {}. The run is saved without that step's update, "
      "and the same command goes on after it",
      step.number, name_of(diagnosis.cause), why);

  const StepBatch& batch = step.loaded.batch;
  const int64_t began = std::max(diagnosis.first_suspect_step, first_step_ + 1);
  const int64_t first_row = detector_.history().first_row_from(began).value_or(batch.first_row);
  decision.rollback = {step.number, began - 1, {first_row, batch.end_row - 1}};
  return decision;
}

void SpikeHandler::report(const Evidence& evidence, const Diagnosis& diagnosis,
                          const SpikeDecision& decision) {
  const int64_t step = evidence.stats.step;
  const auto action = static_cast<size_t>(decision.action);
  run_.folder.event(step, "spike",
                    joined({{"action", std::string(kActionNames.at(action))}},
                           evidence_fields(evidence, diagnosis)));

  const std::vector<std::string> lines = explain(evidence, diagnosis);
  run_.console.say(fmt::format("spike at step {}{}: {}", step, kActionTexts.at(action), lines[0]));
  // One line is enough for more of the same.
  const auto& episode = evidence.episode;
  if (episode && episode->cause == name_of(diagnosis.cause) && diagnosis.suspects.empty()) return;
  for (size_t line = 1; line < lines.size(); ++line) run_.console.say("  " + lines[line]);
  const std::string undone = decision.action == SpikeAction::rollback
                                 ? fmt::format(" --before-rollback {}", rollbacks_.size() + 1)
                                 : "";
  run_.console.say(fmt::format("  for more: lockstep replay {} --step {}{}",
                               shell_word(run_.folder.path().string()), step, undone));
}

// Returns the step that the run will resume from. If every checkpoint lies inside the trouble, the
// oldest is still better than losing the whole run.
int64_t SpikeHandler::abandon_later_checkpoints(const Rollback& rollback) const {
  const std::vector<std::filesystem::path> all = Catalog(run_.folder.held()).newest_first();
  for (const std::filesystem::path& checkpoint : all) {
    const int64_t step = step_of(checkpoint).value();
    if (step <= rollback.to_step || checkpoint == all.back()) return step;
    const std::string name = "abandoned-" + checkpoint.filename().string();
    rename_durably(checkpoint, unused_name(checkpoint.parent_path() / name));
  }
  return first_step_;
}

// A job that dies before the list is written meets the same spike again, and decides alike.
void SpikeHandler::roll_back(Rollback rollback) {
  const int64_t wanted = rollback.to_step;
  rollback.to_step = std::stoll(
      on_root(run_.world, [&] { return std::to_string(abandon_later_checkpoints(rollback)); }));
  if (rollback.to_step > wanted) {
    rollback.rows.first = detector_.history()
                              .first_row_from(rollback.to_step + 1)
                              .value_or(rollback.rows.last + 1 - run_.config.train.global_batch);
  }
  rollbacks_.push_back(rollback);
  on_root(run_.world, [&] {
    write_rollbacks(run_.folder.held(), rollbacks_);
    return "";
  });
  const auto [first, last] = rollback.rows;
  run_.folder.event(rollback.step, "rollback",
                    {{"to_step", rollback.to_step},
                     {"rows", json_array(std::array{first, last})},
                     {"count", std::ssize(rollbacks_)}});
  run_.console.say(fmt::format(
      "rollback {} of at most {}: back to step {}, as with data.leave_out_rows: [[{}, {}]]",
      rollbacks_.size(), run_.config.monitor.max_rollbacks, rollback.to_step, first, last));
}

void SpikeHandler::add_to(Progress& progress) const {
  progress.monitor = detector_.state();
  progress.spike_steps = detector_.history().pinned_steps();
  // The history has gone back to before these.
  for (const Rollback& rollback :
       std::span(rollbacks_).last(std::min(rollbacks_.size(), kPinnedRollbacks))) {
    progress.spike_steps.push_back(rollback.to_step + 1);
  }
}

}  // namespace lockstep
