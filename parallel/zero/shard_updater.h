#pragma once

#include <array>
#include <functional>
#include <vector>

#include "parallel/zero/sharded_state.h"

namespace lockstep {

// One flat parameter's updated elements as flat vectors, all within reach of `kernels`.
struct ShardUpdate {
  Kernels& kernels;
  size_t index = 0;
  int64_t first = 0;  // in the flat parameter
  View masters;
  View gradients;
  View weights;  // takes the new masters, rounded; none if the masters themselves serve

  // Elements [from, from + count) of the flat parameter.
  ShardUpdate range(int64_t from, int64_t count) const {
    const auto part = [&](const View& all) {
      return all ? all.flat_range(from - first, count) : all;
    };
    return {kernels, index, from, part(masters), part(gradients), part(weights)};
  }
};

// Runs an update where the masters live, and sends the new weights to wherever they are needed.
// Offloaded, the next flat parameter's gradients come down and the last one's weights go up
// meanwhile. The host must have waited for the compute stream since the weights were last used.
class ShardUpdater {
 public:
  using Rule = std::function<void(const ShardUpdate&)>;

  ShardUpdater(ShardedState& state, Kernels& host_kernels);

  void update(const Rule& rule) { run(rule, true); }
  // After the masters have been filled from outside.
  void publish_masters();

 private:
  // Pinned room for one flat parameter on its way between the device and the host.
  struct Staging {
    Tensor gradients;
    Tensor weights;
    EventPtr downloaded;
    EventPtr uploaded;
  };

  void run(const Rule& rule, bool with_gradients);
  void start_download(size_t turn);
  EventPtr update_on_host(const Rule& rule, size_t turn);
  ShardUpdate resident_views(Kernels& kernels, size_t index) const;

  ShardedState& state_;
  Kernels& host_kernels_;
  std::vector<size_t> trained_;  // the flat parameters that take turns
  std::array<Staging, 2> staging_;
};

}  // namespace lockstep
