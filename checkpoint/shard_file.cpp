#include "checkpoint/shard_file.h"

#include <algorithm>
#include <map>

#include "checkpoint/checksum.h"
#include "checkpoint/hdf5_frame.h"

namespace lockstep {

Shard write_shard(const std::filesystem::path& folder, Shard shard, const BlockSource& blocks) {
  write_hdf5_frame(folder / shard.file, shard.parts);
  File file = File::update(folder / shard.file);
  std::vector<std::byte> buffer;
  for (size_t index = 0; index < shard.parts.size(); ++index) {
    ShardPart& part = shard.parts[index];
    file.seek(part.offset);
    for (int64_t start = 0; start < part.count; start += shard.block_elements) {
      const auto block =
          encoded(part.encoding,
                  blocks(index, start, std::min(shard.block_elements, part.count - start)), buffer);
      part.checksums.push_back(checksum(block));
      file.write(block);
    }
  }
  file.sync();
  shard.bytes = file.size();
  shard.frame_checksum = frame_checksum(file, shard);
  return shard;
}

std::string frame_checksum(const File& file, const Shard& shard) {
  std::map<int64_t, int64_t> part_bytes = {{shard.bytes, 0}};
  for (const ShardPart& part : shard.parts) {
    part_bytes[part.offset] = encoded_bytes(part.encoding, part.count);
  }
  std::vector<std::byte> frame;
  int64_t position = 0;
  for (const auto& [offset, bytes] : part_bytes) {
    require(offset >= position, "the parts of {} overlap", file.path().string());
    frame.resize(frame.size() + (offset - position));
    file.read_exactly(position, std::span(frame).last(offset - position));
    position = offset + bytes;
  }
  return checksum(frame);
}

}  // namespace lockstep
