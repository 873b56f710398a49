#include <algorithm>
#include <utility>

#include "autograd/ops.h"
#include "core/error.h"
#include "core/integers.h"

namespace lockstep {
namespace {

// Keeps each row of logits aligned, whatever the vocabulary's size.
constexpr int64_t kLogitRowMultiple = 64;

// Fills the losses and, if there is a `dx`, the gradients.
void run_in_chunks(Tape& tape, const View& x, const Weight& head, const LossRequest& request,
                   const View& dx) {
  Kernels& kernels = tape.kernels();
  Allocator& allocator = tape.context().backend.activations();
  const View w = head.value();
  const int64_t chunk_rows =
      std::min(kernels.logit_chunk_rows(w.rows, w.dtype), tape.context().token_capacity);
  const Tensor logits = allocator.empty(w.dtype, chunk_rows, round_up(w.rows, kLogitRowMultiple));
  const Tensor statistics = allocator.empty(DType::fp32, chunk_rows, 3);

  for (int64_t first = 0; first < x.rows; first += chunk_rows) {
    const int64_t rows = std::min(chunk_rows, x.rows - first);
    const View inputs = x.row_range(first, rows);
    const LogitChunk chunk{.logits = logits.row_range(0, rows).col_range(0, w.rows),
                           .targets = request.targets.flat_range(first, rows),
                           .statistics = statistics.row_range(0, rows)};
    kernels.matmul({.a = inputs, .b = w, .transpose_b = true, .out = chunk.logits});
    kernels.logit_statistics(chunk);
    kernels.cross_entropy(chunk, dx ? request.gradient_scale : 0,
                          request.losses.row_range(first, rows));
    if (!dx) continue;
    const auto [dw, write] = head.gradient();
    kernels.matmul(
        {.a = chunk.logits, .transpose_a = true, .b = inputs, .out = dw, .write = write});
    kernels.matmul({.a = chunk.logits, .b = w, .out = dx.row_range(first, rows)});
  }
}

}  // namespace

Var head_loss(Tape& tape, const Var& x, const Weight& head, const LossRequest& request) {
  const Tensor& inputs = x.value;
  require(inputs.cols == head.cols() && request.targets.size() == inputs.rows &&
              request.losses.rows == inputs.rows,
          "head_loss: {}x{} inputs, a {}x{} head, {} targets and room for {} losses", inputs.rows,
          inputs.cols, head.rows(), head.cols(), request.targets.size(), request.losses.rows);
  if (!tape.recording()) {
    run_in_chunks(tape, inputs, head, request, {});
    return {};
  }
  require(request.gradient_scale != 0, "head_loss: a gradient scale of 0");

  return tape.record({}, [inputs, head, request, slot = x.gradient](Tape& t, const Tensor&) {
    Tensor dx = t.like(inputs);
    run_in_chunks(t, inputs, head, request, dx);
    t.add_gradient(slot, std::move(dx));
  });
}

}  // namespace lockstep
