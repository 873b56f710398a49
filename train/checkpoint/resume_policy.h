#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/weight_source.h"
#include "train/checkpoint/manifest.h"
#include "train/options.h"

// Which settings may change when a run goes on, and when it is forked.
namespace lockstep {

struct Change {
  std::string key;
  std::string from;  // JSON
  std::string to;
};

// With the shape and the precision in use, and nothing yet of where the weights came from.
RunIdentity identity_of(const Config& config, const RunFacts& facts);

// Of a sample of the weights: enough to tell two models apart.
std::string weights_fingerprint(const ModelShape& shape, WeightSource& weights);

// Refuses, naming all that differs, unless the config may go on with the run `stored`. It may open
// init_from or fork_from, so one rank's call is enough.
void require_same_run(const RunIdentity& stored, const RunIdentity& now, const Config& config);

// The changes that are allowed but alter the training.
std::vector<Change> logged_changes(const RunIdentity& stored, const RunIdentity& now);

// Refuses a shape that the parent's weights do not fit.
void require_forkable(const ModelShape& parent, const ModelShape& fork,
                      const std::filesystem::path& checkpoint);

}  // namespace lockstep
