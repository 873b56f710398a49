#pragma once

#include <dirent.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/file.h"
#include "job/world.h"

namespace lockstep {

// Keeps other jobs out of a folder until the last rank of this one has gone. The system holds the
// lock for each process, so it ends with them however they end.
class RunFolderLock {
 public:
  // `gone` is a folder that was deleted, or that lost its lock file and may now be another job's.
  enum class Whereabouts : uint8_t { in_place, moved, gone };

  // Collective. Makes the folder, and checks that all ranks see the same one.
  RunFolderLock(const std::filesystem::path& folder, World& world);

  // Leads to the locked folder wherever it is moved, and never to another that takes its name. It
  // means nothing to other processes.
  const std::filesystem::path& held() const { return held_; }
  // `text`, with the folder's name in place of any rank's held().
  std::string with_name(std::string text) const;
  Whereabouts whereabouts() const;

 private:
  struct CloseFolder {
    void operator()(DIR* folder) const { ::closedir(folder); }
  };

  void open(const std::filesystem::path& lock_file);

  std::filesystem::path name_;
  std::unique_ptr<DIR, CloseFolder> folder_;
  std::filesystem::path held_;
  std::optional<File> file_;
};

}  // namespace lockstep
