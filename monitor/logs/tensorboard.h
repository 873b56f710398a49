#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "core/file.h"

namespace lockstep {

// Writes scalars as a TensorBoard event file, a new one for each launch.
class TensorBoardWriter {
 public:
  // Makes the folder. What its earlier files say of steps after `kept_step` is void.
  TensorBoardWriter(const std::filesystem::path& folder, int64_t kept_step);

  // One write, which a running TensorBoard sees at once; it is not synced.
  void scalars(int64_t step, std::span<const std::pair<std::string, double>> values);
  // Voids the steps after `kept_step`, as a rollback does.
  void rewind(int64_t kept_step);

 private:
  File file_;
};

}  // namespace lockstep
