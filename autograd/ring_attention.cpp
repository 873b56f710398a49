#include "autograd/ring_attention.h"

#include <cstddef>
#include <memory>
#include <utility>

#include "core/integers.h"

namespace lockstep {
namespace {

// One pass's buffers. The allocator reuses a block only for the same size, so buffers of sizes of
// their own would add to the peak. They are cut from blocks of the idle sizes while those last.
class RingBuffers {
 public:
  RingBuffers(const Tape& tape, DType dtype, int64_t key_cols, std::span<const int64_t> idle_widths)
      : memory_(tape.context().backend.activations()),
        capacity_(tape.context().token_capacity),
        dtype_(dtype),
        key_cols_(key_cols) {
    for (const int64_t width : idle_widths) blocks_.push_back({width});
  }

  // With room for a full micro-batch, so that all take the same memory.
  Tensor take(DType dtype, int64_t rows, int64_t cols) {
    constexpr int64_t kAlignment = 256;
    const int64_t bytes = capacity_ * cols * size_of(dtype);
    for (auto& [width, block, used] : blocks_) {
      if (used + bytes > capacity_ * width * size_of(dtype_)) continue;
      if (!block) block = memory_.empty(dtype_, capacity_, width);
      const View view{block.as<std::byte>() + used, dtype, rows, cols, cols};
      used += round_up(bytes, kAlignment);
      return {view, std::make_shared<Tensor>(block)};
    }
    return memory_.empty(dtype, capacity_, cols).row_range(0, rows);
  }

  // For keys and values, or their gradients. It serves again once nothing else holds it.
  Tensor take_keys(int64_t rows) {
    const auto unused = std::ranges::find_if(keys_, &Tensor::sole_owner);
    if (unused != keys_.end()) return unused->row_range(0, rows);
    return keys_.emplace_back(take(dtype_, capacity_, key_cols_)).row_range(0, rows);
  }

 private:
  struct Block {
    int64_t width;
    Tensor memory;
    int64_t used = 0;  // bytes
  };

  Allocator& memory_;
  int64_t capacity_;
  DType dtype_;
  int64_t key_cols_;
  std::vector<Block> blocks_;
  std::vector<Tensor> keys_;
};

// One layer's attention, with all that its backward pass keeps.
class RingAttention {
 public:
  RingAttention(Tape& tape, Tensor qkv, const Heads& heads, const Scores& scores, const Ring& ring,
                std::span<const int64_t> idle_widths)
      : ring_(ring),
        idle_widths_(idle_widths),
        heads_(heads),
        scores_(scores),
        q_cols_(heads.queries * heads.qk_size),
        k_cols_(heads.keys * heads.qk_size),
        kv_cols_(qkv.cols - q_cols_),
        stripe_(ring.stripe_rows(ring.rank)),
        steps_(ring.steps.empty() ? 0 : static_cast<int>(ring_steps(scores.window, ring.ranks))),
        x_(std::move(qkv)),
        y_(tape.per_token(x_.dtype, x_.rows, heads.queries * heads.v_size)),
        log_sum_exp_(tape.per_token(DType::fp32, x_.rows, heads.queries)) {}

  const Tensor& output() const { return y_; }

  // Each block's output passes through y on its way to the fp32 total.
  void forward(Tape& tape) const {
    Kernels& kernels = tape.kernels();
    const auto attend_whole = [&] {
      if (ring_.whole.offsets) kernels.attention_forward(whole_documents());
    };
    if (steps_ == 0) return attend_whole();
    RingBuffers buffers(tape, x_.dtype, kv_cols_, idle_widths_);
    const Tensor total = buffers.take(DType::fp32, stripe_, y_.cols);
    const Tensor of_block = tape.like(log_sum_exp_);
    Tensor block = packed_keys(kernels, buffers, x_, stripe_);
    for (int distance = 0; distance < steps_; ++distance) {
      Arrival next = pass_on(buffers, block, distance);
      if (distance == 0) attend_whole();
      if (const Rows rows = queries(distance); rows.count > 0) {
        Attention args = striped_documents(block, distance);
        if (distance > 0) args.log_sum_exp = rows.of(of_block);
        kernels.attention_forward(args);
        if (distance == 0) {
          kernels.cast(args.out, total);
        } else {
          hide(kernels, distance, args.log_sum_exp, -1, args.log_sum_exp);
          kernels.merge_attention(
              {args.out, args.log_sum_exp, rows.of(total), rows.of(log_sum_exp_)});
        }
      }
      block = next.take();
    }
    if (stripe_ > 0) kernels.cast(total, y_.row_range(0, stripe_));
  }

  // Each block's gradients pass through dx on their way to the fp32 total. Those of keys go
  // straight back to their owner during the next step, so they are rounded only once.
  Tensor backward(Tape& tape, const Tensor& dy) const {
    Kernels& kernels = tape.kernels();
    Tensor dx = tape.like(x_);
    const Tensor scratch = tape.like(log_sum_exp_);
    const auto attend_backward = [&](const Attention& args, Rows rows) {
      const View d = rows.of(dx);
      const View dkv = keys_of(d);
      kernels.attention_backward(args,
                                 {rows.of(dy), d.col_range(0, q_cols_), dkv.col_range(0, k_cols_),
                                  dkv.col_range(k_cols_, kv_cols_ - k_cols_), rows.of(scratch)});
    };
    const auto add = [&](const View& term, const View& sum) {
      if (term.rows > 0) kernels.copy_columns({term, sum, sum});
    };
    RingBuffers buffers(tape, x_.dtype, kv_cols_, idle_widths_);
    const Tensor raised = tape.like(log_sum_exp_);
    const Tensor total = steps_ > 0 ? buffers.take(DType::fp32, stripe_, x_.cols) : Tensor();
    Arrival returned;
    const auto add_returned = [&] {
      if (const Tensor dkv = returned.take()) add(dkv, keys_of(total.row_range(0, dkv.rows)));
    };

    Tensor block = steps_ > 0 ? packed_keys(kernels, buffers, x_, stripe_) : Tensor();
    for (int distance = 0; distance < steps_; ++distance) {
      Arrival next = pass_on(buffers, block, distance);
      const Rows rows = queries(distance);
      if (rows.count > 0) {
        Attention args = striped_documents(block, distance);
        if (hide(kernels, distance, args.log_sum_exp, 1, rows.of(raised))) {
          args.log_sum_exp = rows.of(raised);
        }
        attend_backward(args, rows);
        if (distance == 0) {
          kernels.cast(rows.of(dx), total);
        } else {
          add(rows.of(dx).col_range(0, q_cols_), rows.of(total).col_range(0, q_cols_));
        }
      }
      block = next.take();
      add_returned();
      if (distance == 0) continue;
      returned.values = buffers.take_keys(ring_.pairs(ring_.rank_at(distance), distance));
      returned.wait = ring_.exchange(packed_keys(kernels, buffers, rows.of(dx), rows.count),
                                     returned.values, -distance);
    }
    if (ring_.whole.offsets) attend_backward(whole_documents(), whole_rows());
    add_returned();
    if (stripe_ > 0) kernels.cast(total, dx.row_range(0, stripe_));
    return dx;
  }

 private:
  struct Rows {
    int64_t first;
    int64_t count;

    View of(const View& by_token) const { return by_token.row_range(first, count); }
  };

  struct Arrival {
    Tensor values;
    Ring::Wait wait;

    Tensor take() {
      if (wait) std::exchange(wait, nullptr)();
      return std::exchange(values, {});
    }
  };

  Rows whole_rows() const { return {stripe_, x_.rows - stripe_}; }
  Rows queries(int distance) const {
    return {Ring::first_query(ring_.rank, distance), ring_.pairs(ring_.rank, distance)};
  }

  // With the values.
  View keys_of(const View& qkv) const { return qkv.col_range(q_cols_, kv_cols_); }

  Tensor packed_keys(Kernels& kernels, RingBuffers& buffers, const View& qkv, int64_t rows) const {
    Tensor packed = buffers.take_keys(rows);
    if (rows > 0) kernels.copy_columns({keys_of(qkv.row_range(0, rows)), packed});
    return packed;
  }

  // Sends this step's block round the ring, for the next step's.
  Arrival pass_on(RingBuffers& buffers, const Tensor& block, int distance) const {
    if (distance + 1 == steps_) return {};
    const Tensor next = buffers.take_keys(ring_.stripe_rows(ring_.rank_at(-distance - 1)));
    return {next, ring_.exchange(block, next, 1)};
  }

  // Moves the log-sum-exp of queries that see nothing in this step. False if there are none.
  bool hide(Kernels& kernels, int distance, const View& from, float sign, const View& to) const {
    const View& hidden = ring_.steps[distance].hidden;
    if (!hidden) return false;
    kernels.copy_columns(
        {.from = hidden, .to = to, .addend = from, .scale = sign, .heads = to.cols, .to_step = 1});
    return true;
  }

  Attention arguments(Rows rows, const View& kv, const Documents& documents) const {
    return {.q = rows.of(x_).col_range(0, q_cols_),
            .k = kv.col_range(0, k_cols_),
            .v = kv.col_range(k_cols_, kv_cols_ - k_cols_),
            .heads = heads_.queries,
            .kv_heads = heads_.keys,
            .documents = documents,
            .scale = scores_.scale,
            .window = scores_.window,
            .out = rows.of(y_),
            .log_sum_exp = rows.of(log_sum_exp_),
            .softcap = scores_.softcap};
  }

  Attention whole_documents() const {
    return arguments(whole_rows(), keys_of(whole_rows().of(x_)), ring_.whole);
  }

  Attention striped_documents(const View& block, int distance) const {
    const Rows rows = queries(distance);
    Attention args =
        arguments(rows, block.row_range(0, rows.count), ring_.steps[distance].documents);
    args.window = striped_window(scores_.window, distance, ring_.ranks);
    args.partial = true;
    return args;
  }

  const Ring& ring_;
  std::span<const int64_t> idle_widths_;
  Heads heads_;
  Scores scores_;
  int64_t q_cols_;
  int64_t k_cols_;
  int64_t kv_cols_;
  int64_t stripe_;  // this rank's rows of striped documents
  int steps_;
  Tensor x_;
  Tensor y_;
  Tensor log_sum_exp_;
};

}  // namespace

Var ring_attention(Tape& tape, const Var& qkv, const Heads& heads, const Scores& scores,
                   const Ring& ring, std::span<const int64_t> idle_widths) {
  const RingAttention layer(tape, qkv.value, heads, scores, ring, idle_widths);
  layer.forward(tape);
  return tape.record(layer.output(), [layer, slot = qkv.gradient](Tape& t, const Tensor& dy) {
    t.add_gradient(slot, layer.backward(t, dy));
  });
}

}  // namespace lockstep
