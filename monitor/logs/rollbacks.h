#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "data/skipped_rows.h"

// A run's rollbacks, in its rollbacks.json. They lie outside the checkpoints, since each one goes
// back to a checkpoint that knows nothing of it.
namespace lockstep {

struct Rollback {
  int64_t step = 0;     // of the spike
  int64_t to_step = 0;  // the run went on after this one
  RowRange rows;        // left out from then on
};

std::vector<Rollback> read_rollbacks(const std::filesystem::path& run_folder);
// With none, the file goes.
void write_rollbacks(const std::filesystem::path& run_folder, std::span<const Rollback> rollbacks);

RowRanges rows_left_out_by(std::span<const Rollback> rollbacks);

}  // namespace lockstep
