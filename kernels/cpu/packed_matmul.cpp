#include "kernels/cpu/packed_matmul.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "core/integers.h"

namespace lockstep::cpu {
namespace {

// The most words of depth in one pass over a tile of the output.
constexpr int64_t kMostDepth = 288;
// Rows of `a` that are packed at once: whole register blocks, and whole vectors.
constexpr int64_t kStripRows = 48;
constexpr int64_t kMostTileRows = 22 * kStripRows;
// Packing a row or a column of a tile takes about as long as multiplying this many more.
constexpr int64_t kPackingCost = 16;
// Fewer multiplications than this are not worth waking a thread for.
constexpr int64_t kLeastProducts = int64_t{1} << 19;

// How many words of packed `b` stay in the L2 cache beside the `a` and output that pass through.
int64_t cached_words() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 19, 1 << 21);
  return bytes * 2 / 3 / size_of(DType::fp32);
}

class PackedMatmul {
 public:
  PackedMatmul(const Simd& simd, const Matmul& args, int threads)
      : simd_(simd),
        args_(args),
        paired_(args.a.dtype == DType::bf16 && simd.is_native(DType::bf16)),
        per_word_(paired_ ? 2 : 1),
        depth_{0, args.transpose_a ? args.a.rows : args.a.cols} {
    const int64_t words = ceil_div(depth_.end, per_word_);
    pass_words_ = round_up(ceil_div(words, ceil_div(words, kMostDepth)), kWidestVector);
    const int64_t worthwhile = args.out.size() / ceil_div(kLeastProducts, depth_.end);
    choose_tiles(std::clamp<int64_t>(worthwhile, 1, threads));
  }

  int64_t tiles() const { return row_tiles() * ceil_div(args_.out.cols, tile_cols_); }
  int64_t scratch_floats() const {
    return b_floats() + a_floats() + (has_one_pass() ? kStripRows : tile_rows_) * sums_stride();
  }

  void run_tile(int64_t index, float* scratch) const {
    const Range rows = Range{0, args_.out.rows}.piece(index % row_tiles() * tile_rows_, tile_rows_);
    const Range cols = Range{0, args_.out.cols}.piece(index / row_tiles() * tile_cols_, tile_cols_);
    for (int64_t first = 0; first < depth_.end; first += pass_words_ * per_word_) {
      const Range depth = pass_at(first);
      pack_b(cols, depth, scratch);
      for (int64_t row = rows.first; row < rows.end; row += kStripRows) {
        multiply_strip(rows, rows.piece(row, kStripRows), cols, depth, scratch);
      }
    }
  }

 private:
  int64_t row_tiles() const { return ceil_div(args_.out.rows, tile_rows_); }
  Range pass_at(int64_t first) const { return depth_.piece(first, pass_words_ * per_word_); }
  bool has_one_pass() const { return pass_at(0).end == depth_.end; }
  // The padding keeps rows from falling into the same cache sets.
  int64_t a_stride() const { return pass_words_ + kWidestVector; }
  int64_t sums_stride() const { return round_up(tile_cols_, kWidestVector) + kWidestVector; }
  int64_t a_floats() const { return kStripRows * a_stride(); }
  int64_t b_floats() const { return pass_words_ * tile_cols_; }

  Pairing pairing(bool rows_are_depth) const {
    if (!paired_) return Pairing::none;
    return rows_are_depth ? Pairing::in_column : Pairing::in_row;
  }

  // Large tiles pack less, and small ones share out better: take what the busiest thread ends
  // first.
  void choose_tiles(int64_t threads) {
    const int64_t panel = simd_.tile.panel_cols;
    const int64_t panels = ceil_div(args_.out.cols, panel);
    const int64_t fewest_across = ceil_div(panels, cached_words() / pass_words_ / panel);
    const int64_t fewest_down = ceil_div(args_.out.rows, kMostTileRows);
    int64_t best = std::numeric_limits<int64_t>::max();
    for (int64_t across = fewest_across; across < fewest_across + threads; ++across) {
      const int64_t cols = ceil_div(panels, across) * panel;
      for (int64_t down = fewest_down; down < fewest_down + threads; ++down) {
        const int64_t rows = round_up(ceil_div(args_.out.rows, down), kWidestVector);
        const int64_t count = ceil_div(args_.out.rows, rows) * ceil_div(args_.out.cols, cols);
        const int64_t time =
            ceil_div(count, threads) * (rows + kPackingCost) * (cols + kPackingCost);
        if (time >= best) continue;
        best = time;
        tile_rows_ = rows;
        tile_cols_ = cols;
      }
    }
  }

  // Into panels of [pass_words_, panel_cols], reading `b` in the order that it lies in memory.
  void pack_b(Range cols, Range depth, float* packed) const {
    const int64_t panel = simd_.tile.panel_cols;
    const bool rows_are_depth = !args_.transpose_b;
    const auto pack = rows_are_depth ? simd_.tile.pack : simd_.tile.pack_transposed;
    const int64_t step = rows_are_depth ? 8 : depth.size();
    for (int64_t first = depth.first; first < depth.end; first += step) {
      float* to = packed + (first - depth.first) / per_word_ * panel;
      for (int64_t col = cols.first; col < cols.end; col += panel) {
        pack(operand_block(args_.b, rows_are_depth, cols.piece(col, panel),
                           depth.piece(first, step)),
             pairing(rows_are_depth), to + (col - cols.first) * pass_words_, panel);
      }
    }
  }

  // The strip as rows of words: where it lies if it already has that form, else in `packed`.
  View words_of_a(Range strip, Range depth, float* packed) const {
    const View part = operand_block(args_.a, args_.transpose_a, strip, depth);
    const int64_t words = ceil_div(depth.size(), per_word_);
    const bool whole_words =
        part.dtype == DType::fp32 || (paired_ && part.cols % 2 == 0 && part.stride % 2 == 0 &&
                                      reinterpret_cast<uintptr_t>(part.data) % sizeof(float) == 0);
    if (whole_words && !args_.transpose_a) {
      return float_view(part.as<float>(), strip.size(), words, part.stride / per_word_);
    }
    const auto pack = args_.transpose_a ? simd_.tile.pack_transposed : simd_.tile.pack;
    pack(part, pairing(args_.transpose_a), packed, a_stride());
    return float_view(packed, strip.size(), words, a_stride());
  }

  Prefetch strip_after(Range rows, Range strip, Range depth) const {
    const bool last = strip.end == rows.end;
    if (last && depth.end == depth_.end) return {};
    const View next = operand_block(args_.a, args_.transpose_a,
                                    rows.piece(last ? rows.first : strip.end, kStripRows),
                                    last ? pass_at(depth.end) : depth);
    const int64_t size = size_of(next.dtype);
    return {next.as<std::byte>(), next.rows, next.cols * size, next.stride * size};
  }

  // Sums go straight to the output if it is fp32 in whole vectors, and else through scratch.
  void multiply_strip(Range rows, Range strip, Range cols, Range depth, float* scratch) const {
    const View out = block_of(args_.out, strip, cols);
    const bool direct = out.dtype == DType::fp32 && !args_.bias && out.cols % simd_.tile.lanes == 0;
    const bool adds = args_.write == Write::accumulate;
    const int64_t sums_row = has_one_pass() ? 0 : strip.first - rows.first;
    float* own_sums = scratch + b_floats() + a_floats() + sums_row * sums_stride();
    const View sums = direct ? out : float_view(own_sums, out.rows, out.cols, sums_stride());
    if (!direct && adds && depth.first == 0) {
      simd_.tile.pack(out, Pairing::none, own_sums, sums.stride);
    }
    const View a = words_of_a(strip, depth, scratch + b_floats());
    simd_.tile.multiply({.a = a.as<float>(),
                         .a_row_step = a.stride,
                         .b = scratch,
                         .b_stride = simd_.tile.panel_cols,
                         .b_panel_step = simd_.tile.panel_cols * pass_words_,
                         .c = sums.as<float>(),
                         .c_stride = sums.stride,
                         .rows = out.rows,
                         .cols = out.cols,
                         .depth = a.cols,
                         .accumulate = adds || depth.first > 0,
                         .paired = paired_,
                         .next = strip_after(rows, strip, depth)});
    if (!direct && depth.end == depth_.end) {
      simd_.flat.convert(sums, args_.bias ? block_of(args_.bias, {0, 1}, cols) : View{}, out);
    }
  }

  const Simd& simd_;
  const Matmul& args_;
  bool paired_;
  int64_t per_word_;
  Range depth_;
  int64_t pass_words_ = 0;
  int64_t tile_rows_ = 0;
  int64_t tile_cols_ = 0;
};

}  // namespace

void packed_matmul(const Simd& simd, Workers& workers, const Matmul& args) {
  const PackedMatmul matmul(simd, args, workers.threads());
  workers.run(matmul.tiles(), matmul.scratch_floats(),
              [&](int64_t index, float* scratch) { matmul.run_tile(index, scratch); });
}

}  // namespace lockstep::cpu
