#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "parallel/zero/sharded_state.h"

namespace lockstep {

using ParameterFilter = std::function<bool(const Parameter&)>;
// The model's declarations as another rank of this one's tensor group has them.
using FlatsOnTensorRank = std::function<std::vector<FlatParameter>(TensorPart)>;

// This rank's elements of neighbouring parameters that have the same decay and lr_factor.
struct ParameterRun {
  size_t index = 0;   // of the flat parameter
  int64_t first = 0;  // in it
  int64_t count = 0;
  bool decays = false;
  double lr_factor = 1;
};

// Those that this rank updates in one flat parameter, in order.
std::vector<ParameterRun> updated_runs(const ShardedState& state, size_t index,
                                       const ParameterFilter& filter);

// Everything that training changes, as checkpoints see it.
struct StateShards {
  std::vector<ParameterShard> masters;  // the buffers too
  // By the state's name in files. Each state covers the parameters that it was declared for.
  std::map<std::string, std::vector<ParameterShard>> optimizer;
};

// The optimizers' named states: an fp32 value for each element, in the same place as its master.
class OptimizerStates {
 public:
  explicit OptimizerStates(const ShardedState& state)
      : state_(state), declared_(state.flats().size()) {}

  // Zeros, [1, run.count]. Checkpoints store them under `name`, which must never change.
  Tensor declare(std::string name, const ParameterRun& run);

  StateShards shards(ShardExtent extent) const;
  int64_t bytes(Place place) const;

 private:
  struct Declared {
    std::string name;
    int64_t first;
    Tensor values;
  };

  const ShardedState& state_;
  std::vector<std::vector<Declared>> declared_;  // by flat parameter
};

}  // namespace lockstep
