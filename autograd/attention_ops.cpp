#include <utility>

#include "autograd/ops.h"
#include "core/error.h"

namespace lockstep {
namespace {

struct Projections {
  View q;
  View k;
  View v;
};

Projections split(const View& qkv, const Heads& heads) {
  const int64_t q_cols = heads.queries * heads.qk_size;
  const int64_t k_cols = heads.keys * heads.qk_size;
  const int64_t v_cols = heads.keys * heads.v_size;
  require(heads.keys > 0 && heads.queries % heads.keys == 0 && qkv.cols == q_cols + k_cols + v_cols,
          "attention: {} features for {} query and {} key heads of sizes {} and {}", qkv.cols,
          heads.queries, heads.keys, heads.qk_size, heads.v_size);
  return {qkv.col_range(0, q_cols), qkv.col_range(q_cols, k_cols),
          qkv.col_range(q_cols + k_cols, v_cols)};
}

}  // namespace

Var rope(Tape& tape, Var qkv, const Heads& heads, const View& positions, const View& table) {
  require(table.cols == heads.qk_size && positions.size() == qkv.value.rows,
          "rope: a table of {} columns and {} positions for heads of {} and {} tokens", table.cols,
          positions.size(), heads.qk_size, qkv.value.rows);
  const auto rotated = [=](Tape& t, Tensor values, bool inverse) {
    values = t.writable(std::move(values));
    const View queries_and_keys = values.col_range(0, (heads.queries + heads.keys) * heads.qk_size);
    t.kernels().rope({queries_and_keys, positions, table, inverse});
    return values;
  };

  return tape.record(rotated(tape, std::move(qkv.value), false),
                     [rotated, slot = qkv.gradient](Tape& t, Tensor dy) {
                       t.add_gradient(slot, rotated(t, std::move(dy), true));
                     });
}

Var attention(Tape& tape, const Var& qkv, const Heads& heads, const Documents& documents,
              float scale, int64_t window) {
  const Tensor& x = qkv.value;
  require(documents.positions.size() == x.rows, "attention: {} positions for {} tokens",
          documents.positions.size(), x.rows);
  const auto [q, k, v] = split(x, heads);
  const Tensor y = tape.per_token(x.dtype, x.rows, heads.queries * heads.v_size);
  const Tensor log_sum_exp = tape.per_token(DType::fp32, x.rows, heads.queries);
  const Attention args{q,     k,      v, heads.queries, heads.keys, documents,
                       scale, window, y, log_sum_exp};
  tape.kernels().attention_forward(args);

  // `args` only views the three tensors, so the node holds them too.
  return tape.record(
      y, [args, heads, x, y, log_sum_exp, slot = qkv.gradient](Tape& t, const Tensor& dy) {
        Tensor dx = t.like(x);
        const auto [dq, dk, dv] = split(dx, heads);
        const Tensor scratch = t.like(log_sum_exp);
        t.kernels().attention_backward(args, {dy, dq, dk, dv, scratch});
        t.add_gradient(slot, std::move(dx));
      });
}

}  // namespace lockstep
