#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>

#include "parallel/comm/communicator.h"
#include "parallel/pipeline/schedule.h"

namespace lockstep {

// The activations and gradients that one step passes between this rank and its neighbours in the
// pipeline. They travel beside the compute.
class P2PCommunicator {
 public:
  // Micro-steps from `own_micro_steps` on have no micro-batch on any stage of this pipeline, and
  // send nothing.
  P2PCommunicator(Communicator& pipeline, Device& device, int64_t own_micro_steps)
      : pipeline_(pipeline), device_(device), own_micro_steps_(own_micro_steps) {}

  // Keeps an action's result, if it has one, for the instruction that sends it.
  void put(const Action& action, Tensor result);
  // Starts an instruction's exchange. `room` makes a tensor for what comes in a micro-step.
  void post(const Instruction& instruction, const std::function<Tensor(int64_t micro_step)>& room);
  // Before each action: its input, if another stage makes that.
  Tensor take(const Action& action);
  void finish() { wait_before(posted_); }

 private:
  struct Arrival {
    Tensor values;
    int64_t exchange = 0;
  };

  int neighbour(const Action& action, bool receiver) const;
  void wait_before(int64_t exchange);

  Communicator& pipeline_;
  Device& device_;
  int64_t own_micro_steps_;
  std::map<Action, Tensor> results_;
  std::map<Action, Arrival> arrivals_;
  std::deque<TransferPtr> in_flight_;  // the latest exchanges
  int64_t posted_ = 0;
  int64_t posted_at_last_action_ = 0;
};

}  // namespace lockstep
