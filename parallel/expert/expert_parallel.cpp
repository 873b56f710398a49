#include "parallel/expert/expert_parallel.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "parallel/expert/dispatch_plan.h"

namespace lockstep {
namespace {

// One layer's rows in one micro-step, from the forward pass to the backward pass. "At home" are
// the rows of this rank's tokens, and "at the experts" those that one pass brings it.
struct Dispatch {
  Communicator& peers;
  Device& device;
  RoutedExperts experts;
  int64_t capacity;
  int64_t home_rows;  // 0 without a micro-batch
  std::vector<DispatchPass> passes;
  Tensor offsets;  // a row for each pass

  // Of the backward pass.
  Saved input;
  Tensor output_gradient;
  Tensor input_gradient;
  TransferPtr returning;

  Tensor room(Tape& tape, int64_t most, int64_t rows) const {
    if (rows == 0) return {};
    Allocator& allocator = tape.context().backend.activations();
    return allocator.empty(experts.dtype, most, experts.width).row_range(0, rows);
  }
  Tensor room_at_home(Tape& tape) const {
    return room(tape, tape.context().token_capacity * experts.top_k, home_rows);
  }
  Tensor room_at_experts(Tape& tape, size_t pass) const {
    return room(tape, capacity, passes[pass].offsets.back());
  }

  TransferPtr all_to_all(const Tensor& from, std::span<const RowSpan> sent, const Tensor& to,
                         std::span<const RowSpan> received) const {
    const auto split = [&](const Tensor& rows, std::span<const RowSpan> spans) {
      std::pair<std::vector<P2POp>, std::vector<View>> remote_and_own;
      for (const auto& [peer, first, count] : spans) {
        if (peer == peers.rank()) {
          remote_and_own.second.push_back(rows.row_range(first, count));
        } else {
          remote_and_own.first.push_back({peer, rows.row_range(first, count)});
        }
      }
      return remote_and_own;
    };
    const auto [sends, own_from] = split(from, sent);
    const auto [receives, own_to] = split(to, received);
    TransferPtr transfer;
    if (!sends.empty() || !receives.empty()) {
      transfer = peers.exchange(sends, receives, device.record(Stream::compute));
    }
    for (size_t i = 0; i < own_from.size(); ++i) {
      device.copy(own_from[i], own_to[i], Stream::compute);
    }
    return transfer;
  }

  Tensor to_experts(Tape& tape, size_t pass, const Tensor& at_home,
                    const std::function<void()>& meanwhile = {}) const {
    Tensor arrived = room_at_experts(tape, pass);
    TransferPtr transfer = all_to_all(at_home, passes[pass].sent, arrived, passes[pass].received);
    if (meanwhile) meanwhile();
    wait_for(transfer);
    return arrived;
  }
  TransferPtr start_home(size_t pass, const Tensor& at_experts, const Tensor& at_home) const {
    return all_to_all(at_experts, passes[pass].received, at_home, passes[pass].sent);
  }
  void to_home(size_t pass, const Tensor& at_experts, const Tensor& at_home) const {
    if (const TransferPtr transfer = start_home(pass, at_experts, at_home)) transfer->finish();
  }

  Function function(size_t pass) const {
    return [this, pass](Tape& tape, const Var& rows) {
      if (!rows.value) return rows;
      const auto row = static_cast<int64_t>(pass);
      return experts.function(tape, rows, {offsets.row_range(row, 1), capacity, passes[pass].term});
    };
  }

  // Every pass but the first. Each takes the memory that the first has not yet taken, or has
  // given back.
  void forward_overflow(Tape& tape, const Tensor& rows, const Tensor& output) const {
    for (size_t pass = 1; pass < passes.size(); ++pass) {
      Tape unrecorded(tape.context(), Keep::nothing);
      to_home(pass, unrecorded.forward(function(pass), to_experts(tape, pass, rows)), output);
    }
  }
  void backward_overflow(Tape& tape) const {
    for (size_t pass = 1; pass < passes.size(); ++pass) {
      Tape replay(tape.context(), tape.keep());
      replay.forward(function(pass), to_experts(tape, pass, input_gradient));
      to_home(pass, replay.backward(to_experts(tape, pass, output_gradient)), input_gradient);
    }
  }

  // Overflow passes need the input again. Each then replaces just its own rows by their gradient.
  Tensor room_for_input_gradient(Tape& tape) {
    const Saved saved = std::exchange(input, nullptr);
    if (passes.size() == 1 || home_rows == 0) return room_at_home(tape);
    Tensor rows = saved(tape);
    if (rows.sole_owner()) return rows;
    Tensor copy = room_at_home(tape);
    device.copy(rows, copy, Stream::compute);
    return copy;
  }
};

class AllToAllExpertGroup final : public ExpertGroup {
 public:
  AllToAllExpertGroup(Communicator& peers, bool reproducible)
      : peers_(peers), reproducible_(reproducible) {}

  Var run(Tape& tape, const RoutedExperts& experts, const Var& rows, const Tensor& offsets,
          const std::function<void()>& meanwhile) override {
    if (peers_.size() > 1) return run_across_ranks(tape, experts, rows, offsets, meanwhile);
    if (meanwhile) meanwhile();
    if (!rows.value) return rows;
    return experts.function(tape, rows, {offsets, tape.context().token_capacity * experts.top_k});
  }

 private:
  // The three nodes lie so that what `meanwhile` records also hides the gradient's way home.
  Var run_across_ranks(Tape& tape, const RoutedExperts& experts, const Var& rows,
                       const Tensor& offsets, const std::function<void()>& meanwhile) {
    const std::shared_ptr<Dispatch> dispatch = plan(tape, experts, rows.value.rows, offsets);
    if (tape.recording()) dispatch->input = tape.save(rows);
    Tensor output = dispatch->room_at_home(tape);
    dispatch->forward_overflow(tape, rows.value, output);

    tape.record({}, [dispatch, slot = rows.gradient](Tape& t, const Tensor& /*none*/) {
      wait_for(dispatch->returning);
      dispatch->backward_overflow(t);
      t.add_gradient(slot, std::move(dispatch->input_gradient));
    });
    const Var arrived =
        tape.record(dispatch->to_experts(tape, 0, rows.value, meanwhile),
                    [dispatch](Tape& t, const Tensor& dx) {
                      dispatch->input_gradient = dispatch->room_for_input_gradient(t);
                      dispatch->returning = dispatch->start_home(0, dx, dispatch->input_gradient);
                    });
    const Var computed = dispatch->function(0)(tape, arrived);
    dispatch->to_home(0, computed.value, output);
    return tape.record(std::move(output), [dispatch, slot = computed.gradient](Tape& t, Tensor dy) {
      t.add_gradient(slot, dispatch->to_experts(t, 0, dy));
      dispatch->output_gradient = std::move(dy);
    });
  }

  std::shared_ptr<Dispatch> plan(Tape& tape, const RoutedExperts& experts, int64_t home_rows,
                                 const Tensor& offsets) {
    Backend& backend = tape.context().backend;
    const int64_t capacity = pass_capacity(
        experts.count, experts.top_k, tape.context().token_capacity, peers_.size(), reproducible_);
    std::vector<DispatchPass> passes =
        plan_dispatch(gather_offsets(backend, experts.count, home_rows, offsets),
                      {peers_.rank(), peers_.size()}, capacity, reproducible_);

    // The host has just waited, so the last layer's upload is over.
    const int64_t count = std::ssize(passes);
    const int64_t cols = std::ssize(passes.front().offsets);
    const Tensor staged = on_host_.flat_range(0, count * cols).reshaped(count, cols);
    for (int64_t pass = 0; pass < count; ++pass) {
      std::ranges::copy(passes[pass].offsets, staged.row_range(pass, 1).as<int32_t>());
    }
    Tensor on_device =
        backend.activations().empty(DType::int32, peers_.size(), cols).row_range(0, count);
    backend.device().copy(staged, on_device, Stream::compute);
    return std::make_shared<Dispatch>(Dispatch{peers_, backend.device(), experts, capacity,
                                               home_rows, std::move(passes), std::move(on_device)});
  }

  // Every rank's. The host waits for them, since sends and receives need their sizes.
  std::span<const int32_t> gather_offsets(Backend& backend, int64_t experts, int64_t home_rows,
                                          const Tensor& own) {
    Device& device = backend.device();
    const Tensor all = backend.activations().zeros(DType::int32, peers_.size(), experts + 1);
    if (own) device.copy(own, all.row_range(peers_.rank(), 1), Stream::compute);
    peers_.all_gather(all, device.record(Stream::compute))->finish();
    if (!on_host_) {
      on_host_ = backend.allocator().empty(DType::int32, all.rows, all.cols, Place::host);
    }
    device.copy(all, on_host_, Stream::compute);
    peers_.block_host(device.record(Stream::compute));
    const std::span values(on_host_.as<int32_t>(), on_host_.size());
    // A plan has no values. Balanced ones give the usual traffic, and the memory of any others.
    for (int64_t i = 0; device.only_counts() && i < on_host_.size(); ++i) {
      values[i] = static_cast<int32_t>(i % all.cols * home_rows / experts);
    }
    return values;
  }

  Communicator& peers_;
  bool reproducible_;
  Tensor on_host_;  // pinned; all of a model's layers have as many experts
};

}  // namespace

std::unique_ptr<ExpertGroup> make_expert_group(Communicator& peers, bool reproducible) {
  return std::make_unique<AllToAllExpertGroup>(peers, reproducible);
}

}  // namespace lockstep
