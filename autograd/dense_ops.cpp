#include <utility>

#include "autograd/ops.h"
#include "autograd/row_overlay.h"
#include "core/error.h"

namespace lockstep {
namespace {

// `scatter` adds the rows of dy to the gradient of a table that begins at the given id.
template <typename Scatter>
Var lookup(Tape& tape, const Weight& table, const View& ids, int64_t first_id,
           const Scatter& scatter) {
  require(ids.dtype == DType::int32, "embedding: ids of type {}", name_of(ids.dtype));
  const View rows = table_value(table, tape.context().backend.device());
  Tensor y = tape.per_token(rows.dtype, ids.size(), rows.cols);
  tape.kernels().embedding_forward(rows, ids, y, first_id);

  return tape.record(std::move(y), [table, first_id, scatter](Tape& t, const Tensor& dy) {
    Device& device = t.context().backend.device();
    if (const RowOverlay* overlay = table.overlay(); overlay && overlay->is_trained()) {
      const View drows = overlay->gradient(device);
      for (const auto& [in_table, in_rows, count] : overlay->runs()) {
        scatter(t.kernels(), dy, drows.row_range(in_rows, count), first_id + in_table);
      }
    }
    if (table.frozen()) return;
    const auto [dtable, write] = table.gradient();
    if (write == Write::overwrite) device.zero(dtable, Stream::compute);
    scatter(t.kernels(), dy, dtable, first_id);
  });
}

// Cheap enough to make again. `backward` turns the input into its gradient.
template <typename Forward, typename Backward>
Var activation(Tape& tape, const Var& input, int64_t cols, const Forward& forward,
               const Backward& backward) {
  Saved make = [x = input.value, cols, forward](Tape& t) {
    Tensor y = t.per_token(x.dtype, x.rows, cols);
    forward(t.kernels(), x, y);
    return y;
  };

  Var y = tape.record(make(tape), [x = input.value, slot = input.gradient, backward](
                                      Tape& t, const Tensor& dy) mutable {
    Tensor dx = t.writable(std::move(x));
    backward(t.kernels(), dx, dy);
    t.add_gradient(slot, std::move(dx));
  });
  y.remake = std::move(make);
  return y;
}

}  // namespace

Var embedding(Tape& tape, const Weight& table, const View& ids, const View& order,
              int64_t first_id) {
  require(!tape.recording() || order.size() == ids.size(), "embedding: {} ids with an order of {}",
          ids.size(), order.size());
  return lookup(tape, table, ids, first_id,
                [=](Kernels& k, const View& dy, const View& dtable, int64_t first) {
                  k.embedding_backward(dy, ids, order, dtable, first);
                });
}

Var position_embedding(Tape& tape, const Weight& table, const Documents& documents,
                       int64_t first_position) {
  return lookup(tape, table, documents.positions, first_position,
                [=](Kernels& k, const View& dy, const View& dtable, int64_t first) {
                  k.position_embedding_backward(dy, documents, dtable, first);
                });
}

Var swiglu(Tape& tape, const Var& gate_up) {
  require(gate_up.value.cols % 2 == 0, "swiglu: an odd count of features, {}", gate_up.value.cols);
  return activation(
      tape, gate_up, gate_up.value.cols / 2,
      [](Kernels& k, const View& x, const View& y) { k.swiglu_forward(x, y); },
      [](Kernels& k, const View& x, const View& dy) { k.swiglu_backward(x, dy, x); });
}

Var gelu(Tape& tape, const Var& x, GeluForm form) {
  return activation(
      tape, x, x.value.cols,
      [form](Kernels& k, const View& input, const View& y) { k.gelu_forward(input, form, y); },
      [form](Kernels& k, const View& input, const View& dy) {
        k.gelu_backward(input, form, dy, input);
      });
}

Var geglu(Tape& tape, const Var& gate_up, GeluForm form) {
  require(gate_up.value.cols % 2 == 0, "geglu: an odd count of features, {}", gate_up.value.cols);
  return activation(
      tape, gate_up, gate_up.value.cols / 2,
      [form](Kernels& k, const View& x, const View& y) { k.geglu_forward(x, form, y); },
      [form](Kernels& k, const View& x, const View& dy) { k.geglu_backward(x, form, dy, x); });
}

Var capped(Tape& tape, const Var& x, Cap cap) {
  return activation(
      tape, x, x.value.cols,
      [cap](Kernels& k, const View& input, const View& y) { k.cap_forward(input, cap, y); },
      [cap](Kernels& k, const View& input, const View& dy) {
        k.cap_backward(input, cap, dy, input);
      });
}

Var scaled(Tape& tape, const Var& x, float factor) {
  const auto multiply = [factor](Tape& t, const View& from) {
    Tensor to = t.like(from);
    t.kernels().copy_columns({.from = from, .to = to, .scale = factor});
    return to;
  };
  return tape.record(multiply(tape, x.value),
                     [multiply, slot = x.gradient](Tape& t, const Tensor& dy) {
                       t.add_gradient(slot, multiply(t, dy));
                     });
}

Var join_columns(Tape& tape, const std::vector<ColumnRun>& runs, int64_t cols) {
  struct Source {
    decltype(Var::gradient) slot;
    int64_t cols, first, count, to;
  };
  std::vector<Source> sources;
  int64_t filled = 0;
  for (const auto& [x, first, count, to] : runs) {
    sources.push_back({x.gradient, x.value.cols, first, count, to});
    filled += count;
  }
  Tensor y = tape.per_token(runs.front().x.value.dtype, runs.front().x.value.rows, cols);
  if (filled < cols) tape.context().backend.device().zero(y, Stream::compute);
  for (const auto& [x, first, count, to] : runs) {
    if (count == 0) continue;
    tape.kernels().copy_columns(
        {.from = x.value.col_range(first, count), .to = y.col_range(to, count)});
  }

  return tape.record(std::move(y), [sources](Tape& t, const Tensor& dy) {
    for (const Source& source : sources) {
      Tensor dx = t.per_token(dy.dtype, dy.rows, source.cols);
      t.context().backend.device().zero(dx, Stream::compute);
      if (source.count > 0) {
        t.kernels().copy_columns({.from = dy.col_range(source.to, source.count),
                                  .to = dx.col_range(source.first, source.count)});
      }
      t.add_gradient(source.slot, std::move(dx));
    }
  });
}

Var columns(Tape& tape, const Var& x, int64_t first, int64_t count) {
  return join_columns(tape, {{x, first, count}}, count);
}

}  // namespace lockstep
