#pragma once

#include <cstdint>

#include "parallel/zero/shard_updater.h"

namespace lockstep {

struct OptimizerStep {
  int64_t update = 1;  // counts from 1, and leaves out skipped steps
  double lr = 0;
  double gradient_scale = 1;  // multiplies the gradient sums: undoes the loss scale, and clips
};

// The update rule of some parameters, on this rank's shards of them. Its constructor declares what
// it carries from step to step, which is then sharded, offloaded, planned and saved for it:
//
//   for (const ParameterRun& run : updated_runs(state, index, filter)) {
//     Tensor velocity = states.declare("velocities", run);
//     ...
//   }
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Collective, before any update(). It may overwrite the gradients of its parameters, such as with
  // a function of whole matrices: see optim/whole_matrices.h.
  virtual void precondition(const OptimizerStep& /*step*/) {}

  // Changes its parameters' masters in one flat parameter, and their weights if there are any.
  virtual void update(const ShardUpdate& shard, const OptimizerStep& step) = 0;
};

}  // namespace lockstep
