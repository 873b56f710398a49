#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.h"
#include "data/options.h"
#include "data/rows.h"

namespace lockstep {

// What the loader needs to know of the run, beyond the keys of `data`.
struct LoaderOptions {
  uint64_t seed = 0;
  int64_t global_batch = 1;
  int64_t micro_batch = 1;
  std::optional<int64_t> epochs;  // without it the stream never ends and every step is full
  int64_t vocab_size = 0;         // the model's
  int64_t rank = 0;
  int64_t ranks = 1;
};

struct LoadedStep {
  StepBatch batch;
  std::string position;  // after this step; the same on every rank
};

// One entry of data.train or data.valid.
struct SourceFingerprint {
  std::string path;  // as configured, for messages only
  std::string hash;  // of its documents' tokens and labels, in hexadecimal
};

// Feeds a run. It reads and checks all the data when it is made, and never communicates. A position
// is a small versioned JSON text that holds the sources' hashes and nothing of the rank count.
class DataLoader {
 public:
  // Stands at the start of the data.
  DataLoader(const DataOptions& data, const LoaderOptions& options, const Notify& notify);
  ~DataLoader();

  std::vector<SourceFingerprint> fingerprints() const;
  std::vector<SourceFingerprint> validation_fingerprints() const;
  // False if every training record is ready-made ids.
  bool trains_on_text() const;

  // Where the next step begins.
  std::string position() const;
  // Goes on from a position. Refuses one that other data gave, and names the source that differs.
  void seek(std::string_view position);
  // Goes on from another run's position, whatever that run's data and options were: sources with
  // the same content go on where they were, and others start at their beginning.
  void fork(std::string_view position);

  // From position() to the end of the last epoch. Only with `epochs`.
  int64_t steps_left() const;
  // The next step, which a background thread has prepared; that thread's errors are thrown here.
  LoadedStep next();

  bool has_validation() const;
  // Every validation target once, in batches of at most global_batch rows. Every rank gets the same
  // number of calls.
  void for_each_validation_batch(const std::function<void(const StepBatch&)>& use) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
