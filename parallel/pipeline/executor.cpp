#include "parallel/pipeline/executor.h"

#include <map>
#include <utility>
#include <vector>

#include "core/integers.h"
#include "parallel/pipeline/p2p_communicator.h"

namespace lockstep {
namespace {

// A micro-step, from its first action on this rank to its last.
struct InFlight {
  MicroStep step;
  std::map<int, Tape> tapes;  // by chunk
};

Tensor run_action(ShardedUnits& units, const Action& action, InFlight& state, Keep keep,
                  Tensor input) {
  const bool forward = action.kind == Action::forward;
  const ProfileRange range(units.state().backend().device(), forward ? "forward" : "backward",
                           forward ? Phase::forward : Phase::backward);
  Tape& chunk_tape = state.tapes.try_emplace(action.chunk, state.step.context, keep).first->second;
  if (!forward) return chunk_tape.backward(std::move(input));
  const UnitRange chunk = units.chunks()[action.chunk];
  const auto stage = [&](Tape& tape, Var x) {
    for (size_t unit = chunk.first; unit < chunk.end; ++unit) {
      x = units.sharded(unit, action.micro_step, state.step.function(unit))(tape, x);
    }
    return x;
  };
  return chunk_tape.forward(stage, std::move(input));
}

}  // namespace

void run_pipeline_schedule(ShardedUnits& units, PipelineShape shape, int64_t micro_batches,
                           bool with_backward, const BeginMicroStep& begin) {
  const Mesh& mesh = units.state().mesh();
  const std::vector<Instruction> instructions = schedule_step(
      shape, mesh.pipeline().rank(), ceil_div(micro_batches, mesh.data_size()), with_backward);
  units.expect(instructions);
  const int64_t own_micro_steps = ceil_div(micro_batches - mesh.data_rank(), mesh.data_size());
  P2PCommunicator p2p(mesh.pipeline(), units.state().backend().device(), own_micro_steps);

  std::map<int64_t, InFlight> in_flight;
  const auto state_of = [&](int64_t micro_step) -> InFlight& {
    if (!in_flight.contains(micro_step)) {
      in_flight.emplace(micro_step, InFlight{begin(micro_step, micro_step < own_micro_steps)});
    }
    return in_flight.at(micro_step);
  };
  const auto receive_buffer = [&](int64_t micro_step) {
    const MicroStep& step = state_of(micro_step).step;
    return Tape(step.context, Keep::nothing)
        .per_token(units.state().precision(), step.activation_rows, step.activation_cols);
  };
  const Keep keep = with_backward ? Keep::everything : Keep::nothing;
  for (const Instruction& instruction : instructions) {
    p2p.post(instruction, receive_buffer);
    if (!instruction.action) continue;
    const Action& action = *instruction.action;
    InFlight& state = state_of(action.micro_step);
    if (action.kind == Action::backward && state.step.before_backward) {
      std::exchange(state.step.before_backward, nullptr)();
    }
    Tensor input = p2p.take(action);
    p2p.put(action, run_action(units, action, state, keep, std::move(input)));
    const bool is_last = with_backward ? action.kind == Action::backward && action.chunk == 0
                                       : action.chunk + 1 == shape.chunks;
    if (!is_last) continue;
    const std::function<void()> end = std::move(state.step.end);
    in_flight.erase(action.micro_step);
    if (end) end();
  }
  p2p.finish();
}

}  // namespace lockstep
