#include "model_io/staged_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

#include "core/file.h"

namespace lockstep {

namespace fs = std::filesystem;

constexpr const char* kEarlier = "earlier";

StagedFolder::StagedFolder(fs::path target)
    : target_(std::move(target)),
      holder_(target_.parent_path() / ("." + target_.filename().string() + ".partial")),
      // Of two writers at once the earlier loses its folder and fails, so no mix is published.
      path_(holder_ / std::to_string(::getpid())) {
  // A writer that was killed between its two renames has left the only copy here.
  if (fs::exists(holder_ / kEarlier) && !fs::exists(target_))
    rename_durably(holder_ / kEarlier, target_);
  std::error_code making_reports_it;
  fs::remove_all(holder_, making_reports_it);
  make_folders(path_);
}

StagedFolder::~StagedFolder() {
  std::error_code left_for_the_next_writer;
  fs::remove_all(path_, left_for_the_next_writer);
  fs::remove(holder_, left_for_the_next_writer);
}

void StagedFolder::publish() {
  sync_path(path_);
  if (!fs::exists(target_)) {
    rename_durably(path_, target_);
  } else if (::renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) ==
             0) {
    sync_path(target_.parent_path());
  } else {
    // Network file systems cannot exchange two folders.
    const fs::path earlier = holder_ / kEarlier;
    rename_durably(target_, earlier);
    rename_durably(path_, target_);
    path_ = earlier;
  }
}

}  // namespace lockstep
