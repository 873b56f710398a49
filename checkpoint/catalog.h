#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "config/config.h"

namespace lockstep {

// The folder checkpoints/ of a run. A checkpoint gets and loses the name step-N only by a rename,
// so whatever has that name was whole once. Only the holder of the run's lock may change anything.
class Catalog {
 public:
  explicit Catalog(const std::filesystem::path& run_folder) : root_(run_folder / "checkpoints") {}

  std::vector<std::filesystem::path> newest_first() const;

  std::filesystem::path path_of(int64_t step) const;
  // Where a checkpoint is written.
  std::filesystem::path partial_path_of(int64_t step) const;

  // Removes what a killed save or prune left.
  void remove_leftovers() const;
  // Frees a damaged checkpoint's name, such as step-4, and returns its new one.
  std::filesystem::path set_aside(const std::filesystem::path& name) const;
  // Removes those that are older than the `keep` newest whole ones, except for `keep_every` and for
  // the newest whole one before each of the spikes' steps. An interim one stays only among the
  // three newest, however large `keep` is.
  void prune(const CheckpointOptions& options, std::vector<int64_t> spike_steps) const;

 private:
  std::vector<std::filesystem::path> entries() const;
  void remove_pruned() const;

  std::filesystem::path root_;
};

// Renames NAME to an unused damaged-NAME beside it, which it returns without the folder.
std::filesystem::path set_aside_as_damaged(const std::filesystem::path& path);

// The N of step-N; nothing for any other name.
std::optional<int64_t> step_of(const std::filesystem::path& checkpoint);

// The checkpoints that a path stands for: itself if it is one, else those of the run in it.
std::vector<std::filesystem::path> checkpoints_at(const std::filesystem::path& path);

}  // namespace lockstep
