#include "autograd/ring_attention.h"

#include <utility>

namespace lockstep {
namespace {

// One layer's attention, with all that its backward pass keeps.
class RingAttention {
 public:
  RingAttention(Tape& tape, Tensor qkv, const Heads& heads, const Scores& scores, const Ring& ring)
      : ring_(ring),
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
    const Tensor total = room(tape, DType::fp32, stripe_, y_.cols);
    const Tensor of_block = room(tape, DType::fp32, stripe_, heads_.queries);
    Tensor block = packed_keys(tape, x_, stripe_);
    for (int distance = 0; distance < steps_; ++distance) {
      Arrival next = pass_on(tape, block, distance);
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
    const auto differentiate = [&](const Attention& args, Rows rows) {
      const View d = rows.of(dx);
      const View dkv = keys_of(d);
      kernels.attention_backward(args,
                                 {rows.of(dy), d.col_range(0, q_cols_), dkv.col_range(0, k_cols_),
                                  dkv.col_range(k_cols_, kv_cols_ - k_cols_), rows.of(scratch)});
    };
    const auto add = [&](const View& term, const View& sum) {
      if (term.rows > 0) kernels.copy_columns({term, sum, sum});
    };
    const Tensor total = steps_ > 0 ? room(tape, DType::fp32, stripe_, x_.cols) : Tensor();
    Arrival returned;
    const auto add_returned = [&] {
      if (const Tensor dkv = returned.take()) add(dkv, keys_of(total.row_range(0, dkv.rows)));
    };

    Tensor block = steps_ > 0 ? packed_keys(tape, x_, stripe_) : Tensor();
    for (int distance = 0; distance < steps_; ++distance) {
      Arrival next = pass_on(tape, block, distance);
      const Rows rows = queries(distance);
      if (rows.count > 0) {
        Attention args = striped_documents(block, distance);
        const Tensor raised = room(tape, DType::fp32, rows.count, heads_.queries);
        if (hide(kernels, distance, args.log_sum_exp, 1, raised)) args.log_sum_exp = raised;
        differentiate(args, rows);
        if (distance == 0) {
          kernels.cast(rows.of(dx), total);
        } else {
          add(rows.of(dx).col_range(0, q_cols_), rows.of(total).col_range(0, q_cols_));
        }
      }
      block = next.take();
      add_returned();
      if (distance == 0) continue;
      returned.values =
          room(tape, x_.dtype, ring_.pairs(ring_.rank_at(distance), distance), kv_cols_);
      returned.wait =
          ring_.exchange(packed_keys(tape, rows.of(dx), rows.count), returned.values, -distance);
    }
    if (ring_.whole.offsets) differentiate(whole_documents(), whole_rows());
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

  // Of one size whatever the rows, so that later micro-batches reuse it.
  static Tensor room(Tape& tape, DType dtype, int64_t rows, int64_t cols) {
    const TapeContext& context = tape.context();
    return context.backend.activations()
        .empty(dtype, context.token_capacity, cols)
        .row_range(0, rows);
  }

  Rows whole_rows() const { return {stripe_, x_.rows - stripe_}; }
  Rows queries(int distance) const {
    return {Ring::first_query(ring_.rank, distance), ring_.pairs(ring_.rank, distance)};
  }

  // With the values.
  View keys_of(const View& qkv) const { return qkv.col_range(q_cols_, kv_cols_); }

  Tensor packed_keys(Tape& tape, const View& qkv, int64_t rows) const {
    Tensor packed = room(tape, qkv.dtype, rows, kv_cols_);
    if (rows > 0) tape.kernels().copy_columns({keys_of(qkv.row_range(0, rows)), packed});
    return packed;
  }

  // Sends this step's block round the ring, for the next step's.
  Arrival pass_on(Tape& tape, const Tensor& block, int distance) const {
    if (distance + 1 == steps_) return {};
    const Tensor next =
        room(tape, x_.dtype, ring_.stripe_rows(ring_.rank_at(-distance - 1)), kv_cols_);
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
                   const Ring& ring) {
  const RingAttention layer(tape, qkv.value, heads, scores, ring);
  layer.forward(tape);
  return tape.record(layer.output(), [layer, slot = qkv.gradient](Tape& t, const Tensor& dy) {
    t.add_gradient(slot, layer.backward(t, dy));
  });
}

}  // namespace lockstep
