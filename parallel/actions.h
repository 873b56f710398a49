#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

// One pass over the micro-batch that this rank has in `round`, if it has one.
struct Action {
  enum Kind : uint8_t { forward, backward };
  Kind kind = forward;
  int64_t round = 0;
};

// A step is a list of actions. Plain accumulation follows each forward pass by its backward pass.
inline std::vector<Action> accumulation_actions(int64_t rounds, bool with_backward) {
  std::vector<Action> actions;
  for (int64_t round = 0; round < rounds; ++round) {
    actions.push_back({Action::forward, round});
    if (with_backward) actions.push_back({Action::backward, round});
  }
  return actions;
}

}  // namespace lockstep
