#pragma once

#include <filesystem>

namespace lockstep {

// A hidden folder beside `target` that is filled and then takes the target's place in one step.
// Unless it was published, it is removed again; what a killed writer left is removed by the next.
class StagedFolder {
 public:
  explicit StagedFolder(std::filesystem::path target);
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Whatever was at the target is deleted.
  void publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path holder_;
  std::filesystem::path path_;
};

}  // namespace lockstep
