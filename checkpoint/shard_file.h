#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "checkpoint/manifest.h"
#include "core/file.h"

namespace lockstep {

// Gives elements [start, start + count) of the part with this index, valid until the next call.
using BlockSource =
    std::function<std::span<const float>(size_t part, int64_t start, int64_t count)>;

// Writes the file that `shard` plans, a block at a time, and puts it on the disk. Returns the
// shard with its size, offsets and checksums.
Shard write_shard(const std::filesystem::path& folder, Shard shard, const BlockSource& blocks);

// The checksum of the bytes around the parts: HDF5's own records.
std::string frame_checksum(const File& file, const Shard& shard);

}  // namespace lockstep
