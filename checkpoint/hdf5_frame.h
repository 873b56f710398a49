#pragma once

#include <filesystem>
#include <span>

#include "checkpoint/manifest.h"

namespace lockstep {

// Makes an HDF5 file with one contiguous dataset /STATE/TENSOR/FIRST for each part, and sets the
// parts' offsets. The values are left for the caller to write there. Any thread may call it.
//
// This is the only use of the library. Reading goes by the manifest's offsets, so it never parses
// bytes that no checksum has vouched for.
void write_hdf5_frame(const std::filesystem::path& file, std::span<ShardPart> parts);

}  // namespace lockstep
