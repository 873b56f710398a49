#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/file.h"
#include "model/weight_source.h"
#include "train/checkpoint/manifest.h"

namespace lockstep {

// One checkpoint, whatever layout wrote it. No value leaves it before its block's checksum has
// held; anything amiss throws DamagedCheckpoint.
class CheckpointReader : public WeightSource {
 public:
  // Reads the manifest alone. `on_block` is called for each block that is read later.
  explicit CheckpointReader(std::filesystem::path folder, std::function<void()> on_block = {});
  CheckpointReader(const CheckpointReader&) = delete;
  CheckpointReader& operator=(const CheckpointReader&) = delete;

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  // The state that read() gives: at first, the masters.
  void select(std::string state) { state_ = std::move(state); }
  void read(const Parameter& parameter, int64_t first, std::span<float> values) override;

  // That every shard is there, with its size.
  void verify_sizes() const;
  // The bytes that read() never looks at, in every `stride`-th shard from `first` on.
  void verify_frames(int first = 0, int stride = 1);
  // Every value of one state.
  void verify_values(const std::string& state);

 private:
  struct Location {
    const Shard* shard;
    const ShardPart* part;
  };

  void verify_size(const Shard& shard) const;
  void with_file(const Shard& shard, const std::function<void(const File&)>& reading);
  std::span<const float> block(const Location& location, int64_t index);

  std::filesystem::path folder_;
  std::function<void()> on_block_;
  Manifest manifest_;
  // By state and tensor, then by the element after a part's last.
  std::map<std::pair<std::string, std::string>, std::map<int64_t, Location>> parts_;
  std::string state_ = kMasters;

  // Reads run forward, so one file and one block are all that is worth keeping.
  std::optional<File> file_;
  std::pair<const ShardPart*, int64_t> block_at_;
  std::vector<float> block_;
};

}  // namespace lockstep
