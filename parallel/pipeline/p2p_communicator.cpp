#include "parallel/pipeline/p2p_communicator.h"

#include <utility>
#include <vector>

#include "core/error.h"

namespace lockstep {

void P2PCommunicator::put(const Action& action, Tensor result) {
  if (result) results_[action] = std::move(result);
}

// Interleaved stages go round the ranks in a ring.
int P2PCommunicator::neighbour(const Action& action, bool receiver) const {
  const bool later = (action.kind == Action::forward) == receiver;
  return (pipeline_.rank() + (later ? 1 : pipeline_.size() - 1)) % pipeline_.size();
}

void P2PCommunicator::post(const Instruction& instruction,
                           const std::function<Tensor(int64_t micro_step)>& room) {
  std::vector<P2POp> sends;
  std::vector<P2POp> receives;
  for (const Action& action : instruction.sends) {
    if (action.micro_step >= own_micro_steps_) continue;
    auto result = results_.extract(action);
    require(!result.empty(), "a pipeline stage made nothing to pass on");
    sends.push_back({neighbour(action, true), std::move(result.mapped())});
  }
  for (const Action& action : instruction.receives) {
    if (action.micro_step >= own_micro_steps_) continue;
    receives.push_back({neighbour(action, false), room(action.micro_step)});
    arrivals_[action] = {receives.back().values, posted_};
  }
  if (sends.empty() && receives.empty()) return;
  in_flight_.push_back(pipeline_.exchange(sends, receives, device_.record(Stream::compute)));
  ++posted_;
}

Tensor P2PCommunicator::take(const Action& action) {
  // What has had a whole action's time to leave gives its memory back.
  wait_before(std::exchange(posted_at_last_action_, posted_));
  auto arrival = arrivals_.extract(action);
  if (arrival.empty()) return {};
  wait_before(arrival.mapped().exchange + 1);
  return std::move(arrival.mapped().values);
}

void P2PCommunicator::wait_before(int64_t exchange) {
  for (; posted_ - std::ssize(in_flight_) < exchange; in_flight_.pop_front()) {
    wait_for(in_flight_.front());
  }
}

}  // namespace lockstep
