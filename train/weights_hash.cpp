#include "train/weights_hash.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "core/random.h"

namespace lockstep {

std::string weights_hash(std::span<const Piece> pieces, Device& device, World& world) {
  constexpr int64_t kBufferElements = int64_t{1} << 20;
  std::vector<uint32_t> bits;
  uint64_t mine = 0;
  for (const Piece& piece : pieces) {
    const uint64_t key = named_key(0, piece.parameter->name);
    for (int64_t done = 0; done < piece.values.size(); done += kBufferElements) {
      const int64_t count = std::min(kBufferElements, piece.values.size() - done);
      bits.resize(count);
      download_now(device, piece.values.flat_range(done, count), bits.data());
      for (int64_t i = 0; i < count; ++i) {
        mine += mix64(random_bits(key, piece.first + done + i) ^ bits[i]);
      }
      world.heartbeat();
    }
  }
  uint64_t total = 0;
  for (const std::string& part : world.all_gather(std::to_string(mine))) total += std::stoull(part);
  return fmt::format("{:016x}", total);
}

}  // namespace lockstep
