#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/end_to_end/harness/job.h"
#include "tests/end_to_end/harness/run_record.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {

// Config keys and their YAML values, as for --set.
using Settings = std::map<std::string, std::string>;

// `changes` win.
Settings with(const Settings& base, Settings changes);

// A scratch folder with a config and its corpus: 3 fp32 steps of 7 rows of 29 tokens, on a
// two-layer model none of whose sizes divides evenly. Runs are subfolders, known by name.
class TinyProject {
 public:
  TinyProject();

  const ScratchFolder& folder() const { return folder_; }
  std::filesystem::path config() const { return folder_ / "tiny.yaml"; }
  RunRecord record(const std::string& run) const { return RunRecord(folder_ / run); }

  // Writes JSON Lines and returns the value for data.train or data.valid that names them.
  std::string corpus(const std::string& name, const std::vector<std::string>& records) const;

  // For a Job, or for run_lockstep.
  std::vector<std::string> train_arguments(const std::string& run, const Settings& settings) const;
  JobResult try_train(const std::string& run, const Settings& settings = {},
                      const Launch& launch = {}) const;
  // Throws unless the exit status is 0.
  RunRecord train(const std::string& run, const Settings& settings = {},
                  const Launch& launch = {}) const;

 private:
  ScratchFolder folder_;
};

// A record of `length` seeded letters, which has as many targets.
std::string text_record(uint64_t seed, int64_t length);

}  // namespace lockstep::testing
