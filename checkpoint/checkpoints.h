#pragma once

#include <functional>
#include <optional>

#include "checkpoint/run_start.h"
#include "checkpoint/saver.h"

namespace lockstep {

// A run's distributed checkpoints as its loop sees them: resuming, and saving asynchronously or at
// once. Every method is collective.
//
//   RunFolder folder(config.run.dir, world);
//   Checkpoints checkpoints(folder, config, facts, world, device, notify);
//   const auto start = checkpoints.load(shards_to_fill);  // none: initialise the weights
//   if (!checkpoints.begin(plan, shards_to_save)) return;  // finished before
//   for (each step) { ...; folder.record(metrics); checkpoints.after_step(step, progress); }
//   checkpoints.save_last(progress());
class Checkpoints {
 public:
  // The references outlive this. Only the root's `notify` is called.
  Checkpoints(RunFolder& folder, const Config& config, RunFacts facts, World& world, Device& device,
              Notify notify);

  // Fills the shards from the run's newest good checkpoint, or else from run.fork_from; with
  // neither it returns nothing, having filled the masters from model.init_from if that is set. The
  // loss scale suits the precision in use. Refuses a config that belongs to another run. Changes no
  // file.
  std::optional<Start> load(const StateShards& to_fill);

  // After load(), for a run with LoRA or DPO: the model that it began with, which a resume finds in
  // the run's own copy. Not collective.
  WeightSource& starting_model();

  // Readies the folder for the steps that follow those loaded, of which there may be none if the
  // last job died before its summary. Returns false, having changed no file, if the run
  // is finished; refuses a config that would have trained it otherwise. `to_save` are the shards
  // that this rank alone writes, at every later save.
  bool begin(RunPlan plan, const StateShards& to_save);

  // Whether checkpoint.every_minutes asks for a save now, if the next step takes that long. Not
  // collective: the root's answer must reach every rank.
  bool is_due_by_time(double step_seconds) const;

  // Moves a save in the background along, and starts one when checkpoint.every or `due_by_time`
  // asks for it, except at the last step. The shards are copied, behind the compute stream, before
  // this returns; where the copy does not fit, they are written.
  void after_step(int64_t step, const std::function<Progress()>& progress,
                  bool due_by_time = false);

  // Returns once no save is under way.
  void wait();

  // Returns once this step's checkpoint is on the disk, whoever began it.
  void save_now(const Progress& progress);

  // The same for a launch's last checkpoint. The memory for background saves is given back first.
  void save_last(const Progress& progress);
  // What save_now() would take, by the last save; 0 before the first. Not collective.
  double seconds_to_save() const { return saver_ ? saver_->seconds_to_save() : 0; }

 private:
  int64_t loaded_step() const { return start_.progress ? start_.progress->counters.step : 0; }
  const std::filesystem::path& held() const { return folder_.held(); }
  std::string where() const { return folder_.path().string(); }
  void choose_async_or_blocking();
  void refuse_idle_changes(const std::vector<Change>& changes, int64_t step) const;
  bool is_finished() const;
  void require_steps_ahead() const;
  void erase_old_command() const;
  void keep_start();
  int64_t prepare_folder();
  Manifest manifest_at(Progress progress) const;

  RunFolder& folder_;
  const Config& config_;
  RunFacts facts_;
  World& world_;
  Device& device_;
  Notify notify_;
  RunStart start_;
  RunPlan plan_;
  std::optional<int64_t> saved_step_;
  Clock::time_point last_save_;
  Clock::time_point last_step_ended_;
  bool has_saved_by_time_ = false;
  std::optional<bool> saves_in_background_;  // unknown until a save is ahead
  std::optional<Saver> saver_;
};

}  // namespace lockstep
