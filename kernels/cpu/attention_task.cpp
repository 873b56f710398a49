#include "kernels/cpu/attention_task.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/integers.h"

// Scores are computed transposed, as K Q^T. Then keys and values need no transposing, the
// probabilities come out in the form that the next product reads, and softmax never sums across
// lanes. All arithmetic is fp32.
namespace lockstep::cpu {
namespace {

constexpr int64_t kTile = kTileQueries;

View head_of(const View& view, Range tokens, int64_t head, int64_t size) {
  return block_of(view, tokens, {head * size, (head + 1) * size});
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
  int64_t k = take(kTile * stride);
  int64_t v = take(kTile * stride);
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

// One tile of one head's queries, and its steps against each tile of keys.
class QueryBlock {
 public:
  QueryBlock(const Simd& simd, const Attention& args, const Layout& layout, float* scratch,
             int64_t head, Range queries)
      : simd_(simd),
        args_(args),
        at_(layout),
        scratch_(scratch),
        head_(head),
        kv_head_(head / (args.heads / args.kv_heads)),
        window_(args.window > 0 ? std::min(args.window, args.q.rows) : args.q.rows),
        queries_(queries) {}

  // The tiles of `keys` that hold a key which one of the queries sees.
  Range seen(Range keys) const {
    const int64_t passed = std::max<int64_t>(queries_.first - window_ + 1 - keys.first, 0);
    return {keys.first + passed / kTile * kTile, std::min(keys.end, queries_.end)};
  }

  void forward(Range keys) {
    load_queries();
    std::fill_n(get(at_.largest), kTile, std::numeric_limits<float>::lowest());
    std::fill_n(get(at_.sum), kTile, 0.0F);
    for (int64_t first = keys.first; first < keys.end; first += kTile) {
      const Range tile = keys.piece(first, kTile);
      score(tile);
      simd_.softmax.advance(columns(at_.scores, tile.size()), get(at_.largest), get(at_.sum),
                            get(at_.factors));
      const bool adds = first > keys.first;
      if (adds) simd_.softmax.scale(columns(at_.result, at_.v_size), get(at_.factors));
      mix_keys(at_.v, at_.v_size, at_.scores, tile, adds);
    }
    for (int64_t i = 0; i < queries_.size(); ++i) {
      get(at_.factors)[i] = 1 / get(at_.sum)[i];
      of_query(args_.log_sum_exp, i) = get(at_.largest)[i] + std::log(get(at_.sum)[i]);
    }
    simd_.softmax.scale(columns(at_.result, at_.v_size), get(at_.factors));
    store_result(args_.out, at_.v_size);
  }

  void backward(Range keys, const AttentionGradients& gradients, const AttentionTask& task) {
    load_queries();
    load_gradients(gradients, task);
    for (int64_t first = keys.first; first < keys.end; first += kTile) {
      const Range tile = keys.piece(first, kTile);
      score(tile);
      match(at_.v, at_.dout_columns, at_.v_size, tile, at_.dscores);
      simd_.softmax.differentiate(columns(at_.scores, tile.size()), get(at_.dscores),
                                  get(at_.log_sum_exp), get(at_.dots), args_.scale);
      if (task.makes_dq) mix_keys(at_.k, at_.qk_size, at_.dscores, tile, first > keys.first);
      if (task.makes_dkv) {
        const int64_t offset = (first - task.keys.first) * at_.stride;
        mix_queries(at_.scores, at_.dout, at_.v_size, tile, at_.dv + offset);
        mix_queries(at_.dscores, at_.q, at_.qk_size, tile, at_.dk + offset);
      }
    }
    if (task.makes_dq) store_result(gradients.dq, at_.qk_size);
  }

 private:
  float* get(int64_t offset) const { return scratch_ + offset; }
  QueryTile columns(int64_t offset, int64_t rows) const {
    return {get(offset), rows, queries_.size()};
  }
  float& of_query(const View& by_head, int64_t query) const {
    return by_head.as<float>()[(queries_.first + query) * by_head.stride + head_];
  }

  void load_queries() const {
    simd_.tile.pack_transposed(head_of(args_.q, queries_, head_, at_.qk_size), Pairing::none,
                               get(at_.q_columns), kTile);
    std::fill_n(get(at_.factors), kTile, args_.scale);
    simd_.softmax.scale(columns(at_.q_columns, at_.qk_size), get(at_.factors));
  }

  void load_gradients(const AttentionGradients& gradients, const AttentionTask& task) const {
    const View dout = head_of(gradients.dout, queries_, head_, at_.v_size);
    simd_.tile.pack_transposed(dout, Pairing::none, get(at_.dout_columns), kTile);
    if (task.makes_dkv) {
      load_rows(dout, at_.dout);
      load_rows(head_of(args_.q, queries_, head_, at_.qk_size), at_.q);
    }
    for (int64_t i = 0; i < kTile; ++i) {
      const bool real = i < queries_.size();
      get(at_.log_sum_exp)[i] = real ? of_query(args_.log_sum_exp, i) : 0;
      get(at_.dots)[i] = real ? of_query(gradients.scratch, i) : 0;
    }
  }

  void load_rows(const View& from, int64_t to) const {
    simd_.tile.pack(from, Pairing::none, get(to), at_.stride);
  }

  // Loads the keys and their values, and scores them.
  void score(Range keys) const {
    load_rows(head_of(args_.k, keys, kv_head_, at_.qk_size), at_.k);
    load_rows(head_of(args_.v, keys, kv_head_, at_.v_size), at_.v);
    match(at_.k, at_.q_columns, at_.qk_size, keys, at_.scores);
    if (keys.end - 1 > queries_.first || queries_.end - keys.first > window_) {
      simd_.softmax.mask(columns(at_.scores, keys.size()), queries_.first - keys.first, window_);
    }
  }

  // to[key, query] = key_rows[key, :] . query_columns[:, query]
  void match(int64_t key_rows, int64_t query_columns, int64_t size, Range keys, int64_t to) const {
    simd_.tile.multiply({.a = get(key_rows),
                         .a_row_step = at_.stride,
                         .b = get(query_columns),
                         .b_stride = kTile,
                         .c = get(to),
                         .c_stride = kTile,
                         .rows = keys.size(),
                         .cols = queries_.size(),
                         .depth = size});
  }

  // result[feature, query] (+)= key_rows[:, feature] . weights[:, query]
  void mix_keys(int64_t key_rows, int64_t size, int64_t weights, Range keys, bool adds) const {
    simd_.tile.multiply({.a = get(key_rows),
                         .a_row_step = 1,
                         .a_depth_step = at_.stride,
                         .b = get(weights),
                         .b_stride = kTile,
                         .c = get(at_.result),
                         .c_stride = kTile,
                         .rows = size,
                         .cols = queries_.size(),
                         .depth = keys.size(),
                         .accumulate = adds});
  }

  // to[key, feature] += weights[key, :] . query_rows[:, feature]
  void mix_queries(int64_t weights, int64_t query_rows, int64_t size, Range keys,
                   int64_t to) const {
    simd_.tile.multiply({.a = get(weights),
                         .a_row_step = kTile,
                         .b = get(query_rows),
                         .b_stride = at_.stride,
                         .c = get(to),
                         .c_stride = at_.stride,
                         .rows = keys.size(),
                         .cols = size,
                         .depth = queries_.size(),
                         .accumulate = true});
  }

  void store_result(const View& to, int64_t size) const {
    simd_.tile.pack_transposed(float_view(get(at_.result), size, kTile, kTile), Pairing::none,
                               get(at_.q), at_.stride);
    simd_.flat.convert(float_view(get(at_.q), queries_.size(), size, at_.stride), {},
                       head_of(to, queries_, head_, size));
  }

  const Simd& simd_;
  const Attention& args_;
  const Layout& at_;
  float* scratch_;
  int64_t head_;
  int64_t kv_head_;
  int64_t window_;
  Range queries_;
};

// Calls visit(block, the keys that it sees) for each block of the task's queries that sees any.
template <typename Visit>
void for_each_block(const Simd& simd, const Attention& args, const AttentionTask& task,
                    const Layout& layout, float* scratch, const Visit& visit) {
  for (int64_t head = task.heads.first; head < task.heads.end; ++head) {
    for (int64_t first = task.queries.first; first < task.queries.end; first += kTile) {
      QueryBlock block(simd, args, layout, scratch, head, task.queries.piece(first, kTile));
      const Range keys = block.seen(task.keys);
      if (keys.size() > 0) visit(block, keys);
    }
  }
}

}  // namespace

int64_t attention_scratch_floats(const Attention& args, int64_t keys) {
  return Layout(args, keys).size;
}

void attend(const Simd& simd, const Attention& args, const AttentionTask& task, float* scratch) {
  for_each_block(simd, args, task, Layout(args, 0), scratch,
                 [](QueryBlock& block, Range keys) { block.forward(keys); });
}

void attend_backward(const Simd& simd, const Attention& args, const AttentionGradients& gradients,
                     const AttentionTask& task, float* scratch) {
  const int64_t summed_keys = task.makes_dkv ? task.keys.size() : 0;
  const Layout layout(args, summed_keys);
  std::fill_n(scratch + layout.dk, summed_keys * layout.stride, 0.0F);
  std::fill_n(scratch + layout.dv, summed_keys * layout.stride, 0.0F);
  for_each_block(simd, args, task, layout, scratch,
                 [&](QueryBlock& block, Range keys) { block.backward(keys, gradients, task); });
  const int64_t kv_head = task.heads.first / (args.heads / args.kv_heads);
  const auto store = [&](int64_t sums, int64_t size, const View& to) {
    simd.flat.convert(float_view(scratch + sums, summed_keys, size, layout.stride), {},
                      head_of(to, task.keys, kv_head, size));
  };
  store(layout.dk, layout.qk_size, gradients.dk);
  store(layout.dv, layout.v_size, gradients.dv);
}

}  // namespace lockstep::cpu
