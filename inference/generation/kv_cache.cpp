#include "inference/generation/kv_cache.h"

#include <algorithm>
#include <utility>

#include "core/integers.h"

namespace lockstep {
namespace {

constexpr int64_t kFirstBlocks = 16;

}  // namespace

int64_t cached_values_per_token(const ModelShape& shape) {
  if (shape.kv_lora_rank) return *shape.kv_lora_rank + shape.head_dim;
  return 2 * shape.num_key_value_heads * shape.head_dim;
}

int64_t cache_bytes_per_token(const ModelShape& shape, DType dtype) {
  return shape.num_hidden_layers * cached_values_per_token(shape) * size_of(dtype);
}

KvCache::KvCache(const ModelShape& shape, DType dtype, Backend& backend)
    : device_(backend.device()),
      allocator_(backend.allocator()),
      dtype_(dtype),
      width_(cached_values_per_token(shape)),
      layers_(shape.num_hidden_layers) {}

int32_t KvCache::append(BlockTable& table) {
  const int64_t used = table.tokens % kBlockTokens;
  if (used == 0) {
    table.blocks.push_back(take_block());
  } else if (table.blocks.back().use_count() > 1) {
    const BlockHandle shared = std::exchange(table.blocks.back(), take_block());
    for (const Tensor& rows : layers_) {
      device_.copy(rows.row_range(*shared * kBlockTokens, used),
                   rows.row_range(*table.blocks.back() * kBlockTokens, used), Stream::compute);
    }
  }
  ++table.tokens;
  return narrow<int32_t>(*table.blocks.back() * kBlockTokens + used);
}

void KvCache::forget_before(BlockTable& table, int64_t token) {
  for (int64_t block = token / kBlockTokens - 1; block >= 0 && table.blocks[block]; --block) {
    table.blocks[block].reset();
  }
}

BlockHandle KvCache::take_block() {
  if (free_.empty()) grow();
  const auto give_back = [this](const int32_t* block) {
    free_.push_back(*std::unique_ptr<const int32_t>(block));
  };
  BlockHandle block(std::make_unique<int32_t>(free_.back()).release(), give_back);
  free_.pop_back();
  most_in_use_ = std::max(most_in_use_, blocks_in_use());
  return block;
}

// A layer at a time, so that the old and the new cache never exist side by side.
void KvCache::grow() {
  const int64_t capacity = std::max(kFirstBlocks, capacity_ + capacity_ / 2);
  for (Tensor& rows : layers_) {
    Tensor larger = allocator_.empty(dtype_, capacity * kBlockTokens, width_);
    if (rows) device_.copy(rows, larger.row_range(0, rows.rows), Stream::compute);
    rows = std::move(larger);
    allocator_.trim();
  }
  // With room for every block, giving one back cannot throw.
  free_.reserve(capacity);
  for (int64_t block = capacity; block-- > capacity_;) free_.push_back(narrow<int32_t>(block));
  capacity_ = capacity;
}

}  // namespace lockstep
