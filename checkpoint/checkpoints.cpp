#include "checkpoint/checkpoints.h"

#include <algorithm>
#include <utility>

#include "checkpoint/export_damage.h"
#include "checkpoint/kept_files.h"
#include "checkpoint/launches.h"
#include "checkpoint/run_start.h"
#include "checkpoint/saver.h"
#include "checkpoint/stored_command.h"
#include "job/agreement.h"
#include "model/quantization.h"
#include "model_io/model_writer.h"

namespace lockstep {

Checkpoints::Checkpoints(RunFolder& folder, const Config& config, RunFacts facts, World& world,
                         Device& device, Notify notify)
    : folder_(folder),
      config_(config),
      facts_(std::move(facts)),
      world_(world),
      device_(device),
      notify_(std::move(notify)) {}

std::optional<Start> Checkpoints::load(const StateShards& to_fill) {
  start_ = find_start(folder_, config_, facts_, to_fill, world_, device_, notify_);
  if (!start_.progress) return {};
  Start start{*start_.progress, !start_.resumed};
  if (start_.resumed && config_.train.epochs &&
      std::ranges::count(start_.changes, "train.epochs", &Change::key) == 0) {
    start.last_step = start_.schedule.last_step;
  }
  return start;
}

WeightSource& Checkpoints::starting_model() {
  require(start_.starting_model != nullptr, "this run keeps no starting model");
  return *start_.starting_model;
}

bool Checkpoints::begin(RunPlan plan, const StateShards& to_save) {
  plan_ = std::move(plan);
  const std::string decision = on_root(world_, [&]() -> std::string {
    folder_.require_held();
    require(!folder_.moved_to(), "the run folder {} was moved while this job started", where());
    if (is_finished()) {
      erase_old_command();
      return "finished";
    }
    require_steps_ahead();
    for (const std::filesystem::path& name : export_names(config_.model)) {
      const std::filesystem::path exported = folder_.path() / name;
      if (!start_.resumed || !is_remnant_of_export(exported)) check_replaceable(exported);
    }
    if (!start_.starting_model) return "";
    return start_.resumed && open_kept_model(held(), start_.identity.start_hash, {}) ? "" : "keep";
  });
  if (start_.resumed) saved_step_ = loaded_step();
  saver_.emplace(folder_, config_.checkpoint, config_.parallel.timeout_seconds, world_, device_,
                 to_save);
  if (decision == "finished") return false;
  if (decision == "keep") keep_start();
  run_collectively(world_, [&] {
    if (!world_.is_root()) return;
    const int64_t repeated_steps = prepare_folder();
    report_start(start_, plan_, repeated_steps, world_.size(), folder_, notify_);
  });
  last_save_ = last_step_ended_ = Clock::now();
  return true;
}

void Checkpoints::wait() { saver_.value().finish(); }

bool Checkpoints::is_due_by_time(double step_seconds) const {
  const CheckpointOptions& options = config_.checkpoint;
  if (!options.every_minutes && saver_.value().is_busy()) return false;
  return seconds_since(last_save_) + step_seconds >=
         seconds_between_saves(options, saver_.value().seconds_held());
}

void Checkpoints::after_step(int64_t step, const std::function<Progress()>& progress,
                             bool due_by_time) {
  const double step_seconds = seconds_since(std::exchange(last_step_ended_, Clock::now()));
  saver_.value().poll();
  if (step == plan_.last_step) return;
  const int64_t every = config_.checkpoint.every;
  const bool due_by_step = every > 0 && step % every == 0;
  const bool one_is_ahead = every > 0 && (plan_.last_step - 1) / every > (step - 1) / every;
  // After a step, so that training has taken its memory first.
  if (!saves_in_background_ && (one_is_ahead || due_by_time)) choose_async_or_blocking();
  if (!due_by_step && !due_by_time) return;
  has_saved_by_time_ |= !due_by_step;
  last_save_ = Clock::now();
  Manifest manifest = manifest_at(progress());
  manifest.is_interim = !due_by_step && !config_.checkpoint.every_minutes;
  *saves_in_background_ ? saver_->save_in_background(std::move(manifest))
                        : saver_->save_now(std::move(manifest));
  saved_step_ = step;
  const bool waits = is_worth_waiting_for(saver_->seconds_to_save(), step_seconds);
  if (!world_.from_root(waits ? "waits" : "").empty()) saver_->finish();
  last_step_ended_ = Clock::now();
}

void Checkpoints::save_now(const Progress& progress) {
  saver_.value().finish();
  if (saved_step_ == progress.counters.step) return;
  saver_->save_now(manifest_at(progress));
  saved_step_ = progress.counters.step;
}

void Checkpoints::save_last(const Progress& progress) {
  saver_.value().release_staging();
  save_now(progress);
}

void Checkpoints::choose_async_or_blocking() {
  saves_in_background_ =
      plan_.has_room_for_copy(saver_->staging_bytes()) && saver_->reserve_staging();
  if (*saves_in_background_ || !world_.is_root()) return;
  notify_("host memory has no room for a copy of the state, so training waits for each save");
}

// A config that no step would be trained under must not pass for the one that made the result.
void Checkpoints::refuse_idle_changes(const std::vector<Change>& changes, int64_t step) const {
  if (changes.empty()) return;
  refuse(
      "the run in {} ended at step {} under other settings:\n  {}\nChoose another run.dir to "
      "train with these, or raise {} to go on with them. Nothing was changed.",
      where(), step, describe(changes), length_key(config_));
}

bool Checkpoints::is_finished() const {
  const std::optional<int64_t> steps = folder_.finished_steps();
  // A summary ahead of the checkpoint means that the last one was lost, and is made again.
  if (!steps || (start_.resumed && *steps != loaded_step())) return false;
  if (*steps >= plan_.last_step) {
    // run.json has the launch that finished, which may have written no checkpoint.
    refuse_idle_changes(
        changes_of_result(has_identity(held())
                              ? logged_changes(read_identity(held()), start_.identity, config_)
                              : start_.changes,
                          config_, folder_.config_text()),
        *steps);
    return true;
  }
  if (!start_.resumed) {
    refuse(
        "the run in {} finished at step {} and has no checkpoint left to go on from; start "
        "another run.dir with its {}/ as model.init_from",
        where(), *steps, export_names(config_.model).front().string());
  }
  return false;
}

void Checkpoints::require_steps_ahead() const {
  if (start_.resumed && loaded_step() > plan_.last_step) {
    refuse("the run in {} is at step {}, and this config ends at step {}; raise {}", where(),
           loaded_step(), plan_.last_step, length_key(config_));
  }
  if (start_.resumed && loaded_step() == plan_.last_step) {
    refuse_idle_changes(changes_of_weights(start_.changes), loaded_step());
  }
  if (start_.progress && !start_.resumed && loaded_step() >= plan_.last_step) {
    refuse(
        "run.fork_from is at step {}, and this config ends at step {}; a fork counts on from its "
        "parent, so raise {}",
        loaded_step(), plan_.last_step, length_key(config_));
  }
}

void Checkpoints::erase_old_command() const {
  if (config_.run.defaults_version == 1) erase_stored_command(held());
}

void Checkpoints::keep_start() {
  const Manifest about{.progress = {.data_position = "null"}, .shape = config_.model.shape};
  start_.identity.start_hash =
      keep_starting_model(held(), about, *start_.starting_model, holds_nf4(config_.model), world_);
}

// Each step may be done again after a crash. Damaged checkpoints go first: once the metrics are
// cut back, no later step may be resumed from. Returns how many steps were undone.
int64_t Checkpoints::prepare_folder() {
  const Catalog catalog(held());
  // A folder that takes no checkpoint should say so now, not hours from now.
  make_folders(catalog.partial_path_of(0));
  catalog.remove_leftovers();
  for (Damage& damage : start_.damaged) {
    damage.checkpoint.replace_filename(catalog.set_aside(damage.checkpoint.filename()));
  }
  erase_old_command();
  if (!has_identity(held())) folder_.keep_foreign_config(config_.yaml);
  start_.tokens = keep_tokenizer(held(), std::move(start_.tokens));
  record_launch(start_.identity, loaded_step(), plan_.last_step);
  write_identity(held(), start_.identity);
  const int64_t undone = folder_.begin(start_.resumed ? loaded_step() : 0, config_.yaml);
  if (start_.resumed && loaded_step() == plan_.last_step) {
    catalog.prune(config_.checkpoint, start_.progress.value().spike_steps);
  }
  return undone;
}

Manifest Checkpoints::manifest_at(Progress progress) const {
  const int64_t step = progress.counters.step;
  // Saves by time must not prune what a rollback needs, or the clock would decide its rows.
  if (has_saved_by_time_ && config_.monitor.on_spike == SpikeAction::rollback) {
    const int64_t window = config_.monitor.window;
    const int64_t boundary = step / window * window;
    progress.spike_steps.push_back(boundary);
    progress.spike_steps.push_back(std::max<int64_t>(boundary - window, 1));
  }
  // A checkpoint of the start has no step behind it.
  const double rate = step > 0 ? plan_.lr_at(step) : 0;
  return {.progress = std::move(progress),
          .schedule = {plan_.last_step, rate, plan_.lr_at(step + 1)},
          .precision = facts_.precision,
          .shape = config_.model.shape,
          .lora = config_.model.lora,
          .tokens = start_.tokens,
          .identity = start_.identity,
          .config_yaml = config_.yaml};
}

}  // namespace lockstep
