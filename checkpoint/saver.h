#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <limits>
#include <memory>
#include <vector>

#include "checkpoint/catalog.h"
#include "checkpoint/shard_file.h"
#include "config/config.h"
#include "core/clock.h"
#include "core/device.h"
#include "job/world.h"
#include "monitor/logs/run_folder.h"

namespace lockstep {

// Keeps saving under 2% of the time, with room for a save that is slower than the last.
constexpr double kTimesTheCost = 60;

// The longest time between two saves, if the last made training stand still for `held_seconds`.
inline double seconds_between_saves(const CheckpointOptions& options, double held_seconds) {
  constexpr double kUsualSeconds = 600;
  if (!options.every_minutes) return std::max(kUsualSeconds, kTimesTheCost * held_seconds);
  if (*options.every_minutes == 0) return std::numeric_limits<double>::infinity();
  return 60 * *options.every_minutes;
}

// A save in the background gets its name only after the next step, so a crash in that step loses
// it. `save_seconds` is 0 if no save has been timed.
inline bool is_worth_waiting_for(double save_seconds, double step_seconds) {
  constexpr double kUntimedSaveSeconds = 1;
  return kTimesTheCost * (save_seconds > 0 ? save_seconds : kUntimedSaveSeconds) < step_seconds;
}

// Takes one checkpoint at a time through its stages: every rank writes its shard; the ranks agree
// that all did; the root commits, which is to add the manifest, rename, and only then prune.
// Every method is collective, and `manifest` comes without its shards.
class Saver {
 public:
  Saver(RunFolder& folder, const CheckpointOptions& options, double timeout_seconds, World& world,
        Device& device, const StateShards& shards);
  ~Saver();
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;

  // What a save in the background copies. Not collective.
  int64_t staging_bytes() const { return starts_.back() * size_of(DType::fp32); }
  // Takes the memory for that copy. If any rank is refused it, none keeps it, and this is false.
  bool reserve_staging();
  // Gives it back, once no save is under way.
  void release_staging();
  // After reserve_staging(). Returns once the shards are copied; the files are made on other
  // threads.
  void save_in_background(Manifest manifest);
  // Needs no copy of the state.
  void save_now(Manifest manifest);

  // Goes on to the next stage if it can without waiting.
  void poll();
  // Waits until no save is under way.
  void finish();

  // What ending a save under way and making one more would take, going by the last.
  double seconds_to_save() const { return last_seconds_ * (writing_.valid() ? 2 : 1); }
  // How long the last save made training stand still.
  double seconds_held() const { return held_seconds_; }
  bool is_busy() const { return writing_.valid() || committing_.valid(); }

 private:
  struct Written {
    Shard shard;
    double seconds = 0;
  };

  void open(Manifest manifest);
  float* copy_to_staging();
  Written write(const BlockSource& blocks) const;
  void agree_and_commit();
  void report_commit();
  template <typename T>
  void await(const std::future<T>& work);
  void on_all_or_give_up(const std::function<void()>& work) const;

  RunFolder& folder_;
  CheckpointOptions options_;
  double timeout_seconds_;
  World& world_;
  Device& device_;
  Catalog catalog_;
  Shard plan_;
  std::vector<Tensor> sources_;  // of the plan's parts
  std::vector<int64_t> starts_;  // of the parts in the staging buffer, then its size
  std::shared_ptr<float> staging_;

  Manifest manifest_;
  int64_t step_ = 0;
  Clock::time_point began_;
  double held_seconds_ = 0;
  double last_seconds_ = 0;
  std::atomic<bool> advanced_ = false;
  std::atomic<bool> cancelled_ = false;
  // Last, so that their threads end before what they use does.
  std::future<void> touching_;
  std::future<Written> writing_;
  std::future<void> committing_;
};

}  // namespace lockstep
