#include "train/step/input_offload.h"

#include <algorithm>
#include <utility>

#include "autograd/recompute.h"
#include "parallel/comm/transfer.h"

namespace lockstep {

struct InputOffload::Input {
  int64_t layer = 0;
  Tensor on_host;
  std::weak_ptr<Input> previous;  // that of the block before, in the same micro-batch
  Tensor on_device;
  TransferPtr upload;

  void prefetch(Tape& tape) {
    if (upload) return;
    Device& device = tape.context().backend.device();
    on_device = tape.like(on_host);
    upload = transfer_until(device, copy_beside_compute(device, on_host, on_device, Stream::upload),
                            {on_host, on_device});
  }

  Tensor take(Tape& tape) {
    prefetch(tape);
    wait_for(upload);
    on_host = {};
    if (const std::shared_ptr<Input> next = previous.lock()) next->prefetch(tape);
    return std::exchange(on_device, {});
  }
};

Function InputOffload::recomputed(Function block, int64_t layer) {
  return [this, block = std::move(block), layer](Tape& tape, const Var& x) {
    // A rank with no micro-batch has no input.
    if (!tape.recording() || !x.value) return lockstep::recomputed(block)(tape, x);
    const auto input = std::make_shared<Input>();
    input->layer = layer;
    input->on_host = host_buffer(tape.context(), x.value);
    if (const auto latest = latest_.lock(); latest && latest->layer + 1 == layer) {
      input->previous = latest;
    }
    latest_ = input;

    Device& device = tape.context().backend.device();
    const EventPtr left = copy_beside_compute(device, x.value, input->on_host, Stream::download);
    Var y = recomputed_from(tape, block, x, [input](Tape& t) { return input->take(t); });
    device.wait(Stream::compute, left);
    return y;
  };
}

Tensor InputOffload::host_buffer(const TapeContext& context, const View& x) {
  const auto unused = std::ranges::find_if(buffers_, &Tensor::sole_owner);
  if (unused != buffers_.end()) return unused->row_range(0, x.rows);
  const int64_t rows = context.token_capacity / context.slices();
  buffers_.push_back(context.backend.allocator().empty(x.dtype, rows, x.cols, Place::host));
  return buffers_.back().row_range(0, x.rows);
}

}  // namespace lockstep
