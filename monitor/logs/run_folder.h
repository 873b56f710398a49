#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/file.h"
#include "core/json.h"
#include "job/world.h"
#include "monitor/logs/run_files.h"
#include "monitor/logs/run_folder_lock.h"
#include "monitor/logs/tensorboard.h"

namespace lockstep {

struct StepMetrics {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  int64_t tokens = 0;
  double tokens_per_s = 0;
  double mfu = 0;
  double loss_scale = 1;
  bool skipped = false;
  double seconds = 0;
  std::optional<double> valid_loss;
  std::map<std::string, double> valid_loss_by_source;
  JsonFields more;
};

// As in metrics.jsonl, with the line's end.
std::string metrics_line(const StepMetrics& metrics);

struct Summary {
  int64_t steps = 0;
  std::string weights_hash;
  int64_t state_bytes = 0;
  int64_t peak_bytes = 0;
  JsonFields more;
};

// The folder of a run, held by this job alone. Every rank may call every method; only the root's
// calls write, and none but the constructor is collective.
class RunFolder {
 public:
  // Makes the folder and locks it. Refuses one that another job holds or that some rank cannot see.
  RunFolder(std::filesystem::path path, World& world);

  // For messages. Another run may have taken this name.
  const std::filesystem::path& path() const { return path_; }
  // For every change to a file: see RunFolderLock::held.
  const std::filesystem::path& held() const { return lock_.held(); }
  // Throws if the folder is no longer this job's. Any thread may call it.
  void require_held() const;
  // Where the folder is now, if it was moved.
  std::optional<std::filesystem::path> moved_to() const;
  // Does `work`, whose errors then name the folder and not held().
  void naming_errors(const std::function<void()>& work) const;

  // Before begin(): metrics go to TensorBoard's files too.
  void use_tensorboard() { uses_tensorboard_ = true; }

  // Call it before the step is saved.
  void record(const StepMetrics& metrics);
  void event(int64_t step, std::string_view kind, const JsonFields& details = {});
  // `listener` gets the line of each event from now on, on the root.
  void on_event(std::function<void(std::string)> listener) { listener_ = std::move(listener); }
  // Marks the run as finished, so it comes after the last checkpoint and model/.
  void write_summary(const Summary& summary);

  // The validation loss before the first step, on the data that `fingerprint` stands for.
  void keep_initial_valid_loss(std::optional<double> loss, const std::string& fingerprint) const;
  // Nothing if none was kept, or if it was of other data.
  std::optional<double> initial_valid_loss(const std::string& fingerprint) const;

  // The rest is for Checkpoints.

  // Whether any training has left its results here.
  bool has_results() const;
  // The steps of summary.json, if there is one.
  std::optional<int64_t> finished_steps() const;
  // As the latest launch wrote it; empty if there is none.
  std::string config_text() const;
  // Moves aside a config.yaml that the user put here, which begin() would overwrite.
  void keep_foreign_config(std::string_view config_yaml) const;
  // Opens the logs for the steps after `kept_step`: later metrics move to abandoned.jsonl, and the
  // summary goes. Returns how many steps were undone.
  int64_t begin(int64_t kept_step, std::string_view config_yaml);
  // Puts the metrics recorded so far on the disk. Any thread may call it.
  void sync_metrics() const;

 private:
  std::filesystem::path path_;
  bool writes_;
  RunFolderLock lock_;
  std::optional<File> metrics_;
  std::optional<File> events_;
  bool uses_tensorboard_ = false;
  std::optional<TensorBoardWriter> tensorboard_;
  std::function<void(std::string)> listener_;
};

}  // namespace lockstep
