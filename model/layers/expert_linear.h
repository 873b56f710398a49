#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "autograd/expert_ops.h"
#include "model/layers/linear.h"

namespace lockstep::nn {

// A Linear without a bias for each of this rank's routed experts, computed as one grouped matmul.
class ExpertLinear {
 public:
  ExpertLinear(std::span<const Scope> experts, const std::vector<Linear::Output>& outputs,
               int64_t inputs, Split split);

  // The result owns all that it needs, so it may outlive the pass.
  std::function<Var(Tape&, const Var&, const ExpertRows&)> function(const Pass& pass) const;

 private:
  struct Stack {
    Handle handle;
    int64_t rows = 0;
    int64_t cols = 0;
  };
  struct Adapter {
    Stack down;
    Stack up;
    int64_t first_output = 0;
  };

  Stack weights_;
  std::vector<Adapter> adapters_;
  float lora_scale_;
};

}  // namespace lockstep::nn
