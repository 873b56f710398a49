#pragma once

#include <filesystem>
#include <optional>

#include "core/file.h"
#include "parallel/world.h"

namespace lockstep {

// Keeps other jobs out of a folder until the last rank of this one has gone. The system holds the
// lock for each process, so it ends with them however they end.
class RunFolderLock {
 public:
  // Collective. Makes the folder, and checks that all ranks see the same one.
  RunFolderLock(const std::filesystem::path& folder, World& world);

 private:
  std::optional<File> file_;
};

}  // namespace lockstep
