#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "core/integers.h"
#include "kernels/cpu/attention_task.h"

// What a thread keeps in its scratch while it runs an attention task.
namespace lockstep::cpu::attention {

constexpr int64_t kTile = kTileQueries;
constexpr int64_t kKeptKeyTiles = 32;

inline View head_of(const View& view, Range tokens, int64_t head, int64_t size) {
  return block_of(view, tokens, {head * size, (head + 1) * size});
}

inline int64_t kv_head_of(const Attention& args, const AttentionTask& task) {
  return task.heads.first / (args.heads / args.kv_heads);
}

// Where things lie in a thread's scratch, in floats from its start.
struct Layout {
  Layout(const Attention& args, int64_t summed_keys)
      : qk_size(args.q.cols / args.heads),
        v_size(args.v.cols / args.kv_heads),
        stride(round_up(std::max(qk_size, v_size), kWidestVector)),
        dk(take(summed_keys * stride)),
        dv(take(summed_keys * stride)) {}

  int64_t take(int64_t floats) { return std::exchange(size, size + floats); }

  int64_t size = 0;
  int64_t qk_size;
  int64_t v_size;
  int64_t stride;  // of tiles with a row for each token
  // [tokens, features]
  int64_t q = take(kTile * stride);
  int64_t keys_and_values = take(kKeptKeyTiles * 2 * kTile * stride);
  int64_t dout = take(kTile * stride);
  int64_t dk;
  int64_t dv;
  // [features, queries]
  int64_t q_columns = take(stride * kTile);
  int64_t dout_columns = take(stride * kTile);
  int64_t result = take(stride * kTile);  // out, or dq
  // [keys, queries]
  int64_t scores = take(kTile * kTile);
  int64_t dscores = take(kTile * kTile);
  // [queries]
  int64_t largest = take(kTile);
  int64_t sum = take(kTile);
  int64_t factors = take(kTile);
  int64_t log_sum_exp = take(kTile);
  int64_t dots = take(kTile);
};

struct KeyTile {
  Range keys;
  float* k;
  float* v;
};

// Contiguous fp32 copies of a task's keys and values, which each of its query blocks reads again.
class KeyCache {
 public:
  KeyCache(const Simd& simd, const Attention& args, const Layout& layout, float* scratch,
           const AttentionTask& task)
      : simd_(simd),
        k_(head_of(args.k, {0, args.k.rows}, kv_head_of(args, task), layout.qk_size)),
        v_(head_of(args.v, {0, args.v.rows}, kv_head_of(args, task), layout.v_size)),
        stride_(layout.stride),
        slots_(scratch + layout.keys_and_values),
        all_(task.keys) {
    held_.fill(-1);
  }

  // The tile that begins at token `first`.
  KeyTile load(int64_t first) {
    const KeyTile tile = tile_at(first);
    if (std::exchange(held_[slot_of(first)], first) != first) {
      simd_.tile.pack(rows_of(k_, tile.keys), Pairing::none, {tile.k, stride_});
      simd_.tile.pack(rows_of(v_, tile.keys), Pairing::none, {tile.v, stride_});
    }
    return tile;
  }

  // The memory that load(first) and its products will read.
  std::array<View, 2> sources(int64_t first) const {
    if (first >= all_.end) return {};
    const auto [keys, k, v] = tile_at(first);
    if (held_[slot_of(first)] != first) return {rows_of(k_, keys), rows_of(v_, keys)};
    return {float_view(k, keys.size(), stride_, stride_),
            float_view(v, keys.size(), stride_, stride_)};
  }

 private:
  static View rows_of(const View& view, Range rows) { return block_of(view, rows, {0, view.cols}); }
  int64_t slot_of(int64_t first) const { return (first - all_.first) / kTile % kKeptKeyTiles; }
  KeyTile tile_at(int64_t first) const {
    float* k = slots_ + slot_of(first) * 2 * kTile * stride_;
    return {all_.piece(first, kTile), k, k + kTile * stride_};
  }

  const Simd& simd_;
  View k_;
  View v_;
  int64_t stride_;
  float* slots_;
  Range all_;
  std::array<int64_t, kKeptKeyTiles> held_;
};

}  // namespace lockstep::cpu::attention
