#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "model/options.h"

namespace lockstep {

constexpr int64_t kBlockTokens = 16;

// What a layer keeps of a token: its keys and then its values, or with MLA its latent and then the
// rotated key that the heads share.
int64_t cached_values_per_token(const ModelShape& shape);

// For all layers.
int64_t cache_bytes_per_token(const ModelShape& shape, DType dtype);

// A hold on one block of a KvCache, which is free again when its last holder lets go.
using BlockHandle = std::shared_ptr<const int32_t>;

// Where a sequence's tokens lie. A copy shares the blocks, until either appends to the last one.
struct BlockTable {
  std::vector<BlockHandle> blocks;  // null for one that no window reaches any more
  int64_t tokens = 0;
};

// Keys and values in blocks of kBlockTokens rows, with the same block numbers in every layer. It
// grows with the tokens that are really there, and must outlive its tables.
class KvCache {
 public:
  KvCache(const ModelShape& shape, DType dtype, Backend& backend);
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;

  // Makes room for one more token, and returns its row.
  int32_t append(BlockTable& table);
  // Lets go of the blocks that lie wholly before `token`.
  static void forget_before(BlockTable& table, int64_t token);

  // [rows, cached_values_per_token]; valid until the next append.
  const View& layer(size_t index) const { return layers_[index]; }

  int64_t blocks_in_use() const { return capacity_ - std::ssize(free_); }
  int64_t most_blocks_in_use() const { return most_in_use_; }

 private:
  BlockHandle take_block();
  void grow();

  Device& device_;
  Allocator& allocator_;
  DType dtype_;
  int64_t width_;
  std::vector<Tensor> layers_;
  int64_t capacity_ = 0;
  std::vector<int32_t> free_;
  int64_t most_in_use_ = 0;
};

}  // namespace lockstep
